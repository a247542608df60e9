//! A Kubernetes client whose every request has a time limit, and which notices dead connections.
//!
//! One rule finds a server that hangs and a connection that was dropped without a reset: no answer is silent for
//! longer than `SILENCE`. Watches keep that rule because the server is asked to end them sooner, and the next one goes
//! on from the same version. Unlike HTTP/2 pings, this also tests whatever stands behind a proxy.

use std::ops::RangeInclusive;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::{Request, Response, Uri};
use http_body::{Body as HttpBody, Frame};
use kube::client::Body;
use kube::{Client, Config};
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep};
use tokio_util::sync::CancellationToken;
use tower::BoxError;
use tracing::warn;

use crate::{describe, plain_client};

/// Longer than the 34 s that an API server allows a write, so that its own explanation arrives first.
const SILENCE: Duration = Duration::from_secs(40);
/// Spread, so that watches that began together are not renewed together.
const WATCH_SECONDS: RangeInclusive<u32> = 25..=33;
/// A watch that ends later than this was not being read, as in a frozen process. Anything may have happened since.
const LONGEST_WATCH: Duration = Duration::from_secs(60);
/// For a large answer that keeps arriving over a slow link.
const LONGEST_RESPONSE: Duration = Duration::from_secs(300);
/// What is left to a request once another connection to the same server has been found dead.
const GRACE_AFTER_RETIREMENT: Duration = Duration::from_secs(5);

const NO_ANSWER: &str = "the API server did not answer in time";

/// Makes the client. A watch that does not end in the regular way ends with an error.
pub fn connect(config: Config) -> kube::Result<Client> {
    let namespace = config.default_namespace.clone();
    let pool = Mutex::new(Arc::new(Pool::new(&config)?));
    let server = Arc::new(Server { config, pool });
    Ok(Client::new(tower::service_fn(move |request| server.clone().send(request)), namespace))
}

struct Server {
    config: Config,
    pool: Mutex<Arc<Pool>>,
}

/// Connections, which are given up together: what dropped one has probably dropped the idle ones too.
struct Pool {
    requests: Client,
    watches: Client,
    retired: CancellationToken,
}

impl Pool {
    fn new(config: &Config) -> kube::Result<Self> {
        // A retry in here would hide from the watcher that the server has been away.
        let mut without_retries = config.clone();
        without_retries.default_retry = false;
        Ok(Self {
            requests: plain_client(config.clone())?,
            watches: plain_client(without_retries)?,
            retired: CancellationToken::new(),
        })
    }
}

impl Server {
    async fn send(self: Arc<Self>, mut request: Request<Body>) -> Result<Response<LimitedBody>, BoxError> {
        let pool = self.pool.lock().clone();
        let (client, limit) = match shortened_watch(request.uri(), rand::random_range(WATCH_SECONDS)) {
            Some(uri) => {
                *request.uri_mut() = uri.parse()?;
                (&pool.watches, LONGEST_WATCH)
            }
            None => (&pool.requests, LONGEST_RESPONSE),
        };
        let deadline = Instant::now() + limit;
        let grace_ended = async {
            pool.retired.cancelled().await;
            sleep(GRACE_AFTER_RETIREMENT).await;
        };
        let response = tokio::select! {
            biased;
            response = client.send(request) => response?,
            () = grace_ended => return Err(NO_ANSWER.into()),
            () = sleep(SILENCE) => {
                self.retire(&pool);
                return Err(NO_ANSWER.into());
            }
        };
        Ok(response.map(|body| LimitedBody { body, silence: Box::pin(sleep(SILENCE)), deadline, server: self, pool }))
    }

    fn retire(&self, suspect: &Arc<Pool>) {
        let mut current = self.pool.lock();
        if !Arc::ptr_eq(&current, suspect) {
            return;
        }
        match Pool::new(&self.config) {
            Ok(fresh) => {
                *current = Arc::new(fresh);
                suspect.retired.cancel();
            }
            Err(error) => warn!("failed to replace the connections to the API server: {}", describe(&error)),
        }
    }
}

/// The body of a response, under the time limits.
struct LimitedBody {
    body: Body,
    silence: Pin<Box<Sleep>>,
    deadline: Instant,
    server: Arc<Server>,
    pool: Arc<Pool>,
}

impl HttpBody for LimitedBody {
    type Data = <Body as HttpBody>::Data;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Self::Data>, Self::Error>>> {
        let now = Instant::now();
        if now > self.deadline {
            return Poll::Ready(Some(Err(NO_ANSWER.into())));
        }
        match Pin::new(&mut self.body).poll_frame(context) {
            Poll::Ready(Some(Ok(frame))) => {
                self.silence.as_mut().reset(now + SILENCE);
                Poll::Ready(Some(Ok(frame)))
            }
            // Given the cause, kube would take a server that died for one that ended the watch.
            Poll::Ready(Some(Err(_))) => Poll::Ready(Some(Err("the connection to the API server broke".into()))),
            Poll::Ready(None) => Poll::Ready(None),
            Poll::Pending => {
                ready!(self.silence.as_mut().poll(context));
                self.server.retire(&self.pool);
                Poll::Ready(Some(Err(NO_ANSWER.into())))
            }
        }
    }
}

/// The same watch, which the server ends after so many seconds. `None` for any other request.
fn shortened_watch(uri: &Uri, seconds: u32) -> Option<String> {
    let mut parameters: Vec<&str> = uri.query()?.split('&').collect();
    if !parameters.contains(&"watch=true") {
        return None;
    }
    parameters.retain(|parameter| !parameter.starts_with("timeoutSeconds="));
    Some(format!("{}?{}&timeoutSeconds={seconds}", uri.path(), parameters.join("&")))
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;
    use rstest::rstest;
    use serde_json::Value;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpStream};

    use super::*;

    const WATCH: &str = "/pods?watch=true";
    const BEGUN: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";
    const WHOLE: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}";

    async fn client_and_server() -> (Client, TcpListener) {
        crate::process::install_tls();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        (connect(Config::new(url.parse().unwrap())).unwrap(), listener)
    }

    fn get(uri: &str) -> Request<Vec<u8>> {
        Request::get(uri).body(Vec::new()).unwrap()
    }

    /// Takes a new connection and its request. The connection stays open for as long as the result is kept.
    async fn answer(listener: &TcpListener, text: &str) -> TcpStream {
        let (mut stream, _) = listener.accept().await.unwrap();
        assert!(stream.read(&mut [0; 1024]).await.unwrap() > 0);
        stream.write_all(text.as_bytes()).await.unwrap();
        stream
    }

    #[rstest]
    #[case::before_the_head("")]
    #[case::within_the_body(BEGUN)]
    #[tokio::test]
    async fn a_request_ends_when_the_server_goes_silent(#[case] sent: &str) {
        let (client, listener) = client_and_server().await;
        let request = tokio::spawn(async move { client.request_text(get("/pods")).await });
        let _open = answer(&listener, sent).await;
        tokio::time::pause();
        assert_eq!(describe(&request.await.unwrap().unwrap_err()), NO_ANSWER);
    }

    #[tokio::test]
    async fn a_silent_watch_fails_and_takes_the_idle_connections_with_it() {
        let (client, listener) = client_and_server().await;
        let (first, _idle) = tokio::join!(client.request_text(get("/pods")), answer(&listener, WHOLE));
        first.unwrap();
        let (events, _open) = tokio::join!(client.request_events::<Value>(get(WATCH)), answer(&listener, BEGUN));

        tokio::time::pause();
        let began = Instant::now();
        let first = Box::pin(events.unwrap()).next().await.unwrap();
        assert_eq!(describe(&first.unwrap_err()), NO_ANSWER);
        assert!(began.elapsed() < Duration::from_secs(45));
        tokio::time::resume();

        tokio::spawn(async move { answer(&listener, WHOLE).await });
        assert_eq!(client.request_text(get("/pods")).await.unwrap(), "{}");
    }

    #[tokio::test]
    async fn a_watch_that_is_cut_does_not_seem_to_have_ended() {
        let (client, listener) = client_and_server().await;
        let (events, connection) = tokio::join!(client.request_events::<Value>(get(WATCH)), answer(&listener, BEGUN));
        drop(connection);
        assert!(Box::pin(events.unwrap()).next().await.unwrap().is_err());
    }

    #[rstest]
    #[case("/pods?&watch=true&timeoutSeconds=290&a=1", Some("/pods?&watch=true&a=1&timeoutSeconds=30"))]
    #[case("/pods?labelSelector=watch%3Dtrue", None)]
    #[case("/pods", None)]
    fn only_watches_are_shortened(#[case] uri: &str, #[case] expected: Option<&str>) {
        assert_eq!(shortened_watch(&uri.parse().unwrap(), 30).as_deref(), expected);
    }
}
