//! Speaks through Open MPI's output streams.

use std::ffi::{CString, c_int};
use std::fmt;

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::opal::{opal_btl_base_framework, opal_output};

/// The `btl_base_verbose` level at which the engine's notes appear. Its warnings always do.
const VERBOSE: c_int = 10;

/// Prints on standard error, with the host and the pid.
pub(crate) fn say(text: &str) {
    let text = CString::new(text.replace('\0', " ")).expect("no NUL");
    // SAFETY: the format takes one string.
    unsafe { opal_output(0, c"bytelane: %s".as_ptr(), text.as_ptr()) };
}

pub(crate) fn forward_tracing() {
    // SAFETY: the framework is open while its components start.
    let verbose = unsafe { opal_btl_base_framework.framework_verbose } >= VERBOSE;
    let level = if verbose { Level::DEBUG } else { Level::WARN };
    _ = tracing::subscriber::set_global_default(Forwarder { level });
}

struct Forwarder {
    level: Level,
}

impl Subscriber for Forwarder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= self.level
    }

    fn event(&self, event: &Event<'_>) {
        // Events also come from the service thread, which must not call Open MPI.
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| {
            print_line(&format!("bytelane: pid {}: {value:?}", std::process::id()));
        });
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

/// In one write, so that ranks' lines do not mix.
pub(crate) fn print_line(line: &str) {
    _ = std::io::Write::write_all(&mut std::io::stderr(), format!("{line}\n").as_bytes());
}
