//! Speaks through NCCL's logger, which also shows which library NCCL is.

use std::ffi::{CString, c_char, c_int, c_ulong, c_void};
use std::{fmt, mem};

use antidote::RwLock;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

/// Takes a level, subsystems, a file and its line, and a format with its arguments. Any thread may
/// call it.
pub(super) type Logger =
    unsafe extern "C" fn(c_int, c_ulong, *const c_char, c_int, *const c_char, ...);

const WARN: (c_int, c_ulong) = (2, c_ulong::MAX);
/// For the subsystems INIT and NET.
const INFO: (c_int, c_ulong) = (3, 0x1 | 0x10);

static LOGGER: RwLock<Option<Logger>> = RwLock::new(None);

/// From now on, the plugin's and the engine's events go to `logger`.
pub(super) fn speak_through(logger: Option<Logger>) {
    *LOGGER.write() = logger;
    _ = tracing::subscriber::set_global_default(NcclLog);
}

/// A program may load NCCL privately, so the function is sought in the logger's own library.
pub(super) fn nccl_version(logger: Logger) -> Option<u32> {
    // SAFETY: `dladdr` fills in a terminated name or leaves a null, which opens the program itself.
    // The function has this type in every release, and its library is kept open by its own users.
    unsafe {
        let mut place: libc::Dl_info = mem::zeroed();
        libc::dladdr(logger as *const c_void, &mut place);
        // If NCCL is part of the program, this gives null, which stands for the global scope.
        let library = libc::dlopen(place.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let function = libc::dlsym(library, c"ncclGetVersion".as_ptr());
        let function: Option<extern "C" fn(&mut u32) -> c_int> = mem::transmute(function);
        let mut version = 0;
        (function?(&mut version) == 0).then_some(version)
    }
}

struct NcclLog;

impl Subscriber for NcclLog {
    fn event(&self, event: &Event<'_>) {
        let Some(logger) = *LOGGER.read() else { return };
        let (level, subsystems) =
            if *event.metadata().level() <= Level::WARN { WARN } else { INFO };
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| {
            let text = format!("NET/bytelane: {value:?}").replace('\0', " ");
            let text = CString::new(text).expect("no NUL");
            // SAFETY: the format takes one string.
            unsafe {
                logger(level, subsystems, c"bytelane".as_ptr(), 0, c"%s".as_ptr(), text.as_ptr())
            };
        });
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= Level::INFO
    }

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
}
