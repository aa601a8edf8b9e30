//! Putting off PMIx's finalization until the process exits.

use std::process;

use antidote::Mutex;

use super::client::Client;

/// The client and the id of its process, since a forked child inherits exit handlers.
static PENDING: Mutex<Option<(Client, u32)>> = Mutex::new(None);

pub(super) fn finalize(client: Client) {
    *PENDING.lock() = Some((client, process::id()));
    // SAFETY: the handler does not unwind, and the library that it calls is never unloaded.
    unsafe { libc::atexit(finalize_pending) };
}

extern "C" fn finalize_pending() {
    if let Ok(mut pending) = PENDING.try_lock()
        && let Some((client, owner)) = pending.take()
        && owner == process::id()
    {
        let _ = client.finalize();
    }
}
