//! A limit on the time that one test may take.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{panic, thread};

const TIME_LIMIT: Duration = Duration::from_secs(60);

pub fn test_name() -> String {
    thread::current().name().expect("a test's thread is named after it").into()
}

/// Fails the test if `body` hangs.
pub fn limited(body: impl FnOnce() + Send + 'static) {
    let (running, ended) = mpsc::channel::<()>();
    let thread = thread::Builder::new().name(test_name()).spawn(move || {
        let _running = running;
        body();
    });
    assert_ne!(ended.recv_timeout(TIME_LIMIT), Err(RecvTimeoutError::Timeout), "the test hangs");
    thread.unwrap().join().unwrap_or_else(|failure| panic::resume_unwind(failure));
}
