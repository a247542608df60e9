//! Waiting on conditions, under a deadline.

use std::fmt::Debug;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// The default deadline in seconds. It only bounds a failure, so it allows for a very busy machine.
pub const PATIENCE: u64 = 90;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(300);

#[track_caller]
pub fn until(what: &str, holds: impl FnMut() -> bool) {
    until_within(PATIENCE, what, holds);
}

#[track_caller]
pub fn until_within(seconds: u64, what: &str, mut holds: impl FnMut() -> bool) {
    assert!(poll(seconds, || holds().then_some(())).is_some(), "waited {seconds} s in vain until {what}");
}

/// Waits for a value and returns it.
#[track_caller]
pub fn until_some<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(PATIENCE, probe) else { panic!("waited {PATIENCE} s in vain for {what}") };
    value
}

/// Waits until `probe` gives `expected`. A failure shows what it gave last.
#[track_caller]
pub fn until_eq<T: PartialEq<E> + Debug, E: Debug>(what: &str, mut probe: impl FnMut() -> T, expected: E) {
    let mut last = None;
    if poll(PATIENCE, || (*last.insert(probe()) == expected).then_some(())).is_none() {
        panic!("waited {PATIENCE} s in vain for {what} to be {expected:?}; it is {:?}", last.unwrap());
    }
}

/// Checks that something stays true. Prefer to wait for a sign that the product has acted, and then assert once.
#[track_caller]
pub fn throughout(what: &str, seconds: u64, mut holds: impl FnMut() -> bool) {
    assert!(poll(seconds, || (!holds()).then_some(())).is_none(), "it did not stay true that {what}");
}

pub(crate) fn poll<T>(seconds: u64, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    let mut pause = FIRST_PAUSE;
    loop {
        let found = probe();
        if found.is_some() || Instant::now() >= deadline {
            return found;
        }
        sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
    }
}
