//! A limit on the time that a part of a test may take.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{panic, thread};

use crate::rerun::test_name;

/// Fails the test if `body` takes over a minute.
pub fn limited<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> T {
    limited_to(Duration::from_secs(60), body)
}

/// Fails the test if `body` takes longer than `limit`. Its thread is then left behind.
pub fn limited_to<T: Send + 'static>(
    limit: Duration,
    body: impl FnOnce() -> T + Send + 'static,
) -> T {
    let (running, ended) = mpsc::channel::<()>();
    let thread = thread::Builder::new().name(test_name()).spawn(move || {
        let _running = running;
        body()
    });
    assert_ne!(ended.recv_timeout(limit), Err(RecvTimeoutError::Timeout), "the test hangs");
    thread.unwrap().join().unwrap_or_else(|failure| panic::resume_unwind(failure))
}
