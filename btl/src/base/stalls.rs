//! Tells the user of a wait that has stood still for the `stall_notice` setting.

use std::collections::HashSet;
use std::time::Duration;

use antidote::Mutex;

use super::print_line;

/// Where notices go.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Output {
    /// To `tracing`, which a plugin passes to its host's log.
    #[default]
    Log,
    StandardError,
}

/// One for each engine. The default never reports.
#[derive(Debug, Default)]
pub(crate) struct StallReporter {
    /// The process, and its host.
    waiter: String,
    limit: Duration,
    output: Output,
    reported: Mutex<HashSet<String>>,
}

impl StallReporter {
    pub(crate) fn new(waiter: String, limit: Duration, output: Output) -> Self {
        Self { waiter, limit, output, reported: Mutex::default() }
    }

    /// How long a wait may stand still, unless that is for ever.
    pub(crate) fn limit(&self) -> Option<Duration> {
        Some(self.limit).filter(|limit| !limit.is_zero())
    }

    /// `awaited` completes "has waited for". Nothing is said twice, so that a server which is often
    /// idle stays quiet.
    #[cold]
    pub(crate) fn report(&self, device: u16, awaited: &str) {
        let device = if device == 0 { String::new() } else { format!("device {device} of ") };
        let notice = format!("{device}{} has waited {:?} for {awaited}", self.waiter, self.limit);
        if self.reported.lock().insert(notice.clone()) {
            match self.output {
                Output::Log => tracing::warn!("{notice}"),
                Output::StandardError => print_line(&format!("bytelane: {notice}")),
            }
        }
    }
}
