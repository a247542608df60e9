//! Makes several requests at once, and fewer of them if their objects are large.

use std::sync::Arc;

use futures::{Stream, StreamExt, stream};
use tokio::sync::Semaphore;

use super::api::PARALLEL_REQUESTS;

/// What the objects of the requests in flight may weigh together. A request holds about five copies of its object.
const WEIGHT_IN_FLIGHT: u32 = 4 << 20;

/// Takes each request with the weight of its object, and gives the answers in that order. A request must unpack
/// nothing before it is first polled.
pub fn in_parallel<F: Future>(requests: Vec<(usize, F)>) -> impl Stream<Item = F::Output> {
    let room = Arc::new(Semaphore::new(WEIGHT_IN_FLIGHT as usize));
    let turns: Vec<_> = requests.into_iter().map(|(weight, request)| in_turn(room.clone(), weight, request)).collect();
    stream::iter(turns).buffered(PARALLEL_REQUESTS)
}

async fn in_turn<F: Future>(room: Arc<Semaphore>, weight: usize, request: F) -> F::Output {
    let weight = u32::try_from(weight).unwrap_or(u32::MAX).min(WEIGHT_IN_FLIGHT);
    let _share = room.acquire_many(weight).await;
    request.await
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::small(1000, PARALLEL_REQUESTS)]
    #[case::large(2 << 20, 2)]
    #[case::larger_than_the_room(usize::MAX, 1)]
    #[tokio::test(start_paused = true)]
    async fn weight_limits_how_many_are_in_flight(#[case] weight: usize, #[case] expected: usize) {
        let in_flight = &Cell::new(0);
        let request = async || {
            in_flight.set(in_flight.get() + 1);
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            in_flight.replace(in_flight.get() - 1)
        };
        let seen: Vec<usize> = in_parallel((0..20).map(|_| (weight, request())).collect()).collect().await;
        assert_eq!((seen.len(), seen.into_iter().max()), (20, Some(expected)));
    }
}
