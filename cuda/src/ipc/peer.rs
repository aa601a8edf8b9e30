//! What one GPU has open of one other process's memory.

use std::ops::Range;

use super::IpcToken;
use crate::sys::{self, Address, IpcHandle};
use crate::{Code, Context, Result};

const MOST_IDLE: usize = 128;

#[derive(Debug, Default)]
pub(super) struct Peer {
    /// The least recently used comes first.
    imports: Vec<Import>,
}

/// An open handle, which closes when it is dropped.
#[derive(Debug)]
pub(super) struct Import {
    context: Context,
    base: Address,
    buffer_id: u64,
    /// The allocation's addresses in the exporter.
    span: Range<usize>,
    pins: usize,
    /// Whether it closes with its last pin.
    retired: bool,
}

impl Peer {
    pub fn is_empty(&self) -> bool {
        self.imports.is_empty()
    }

    /// Returns the allocation's address here, which is valid until the matching [`unpin`](Self::unpin).
    ///
    /// # Safety
    /// The token must be genuine.
    pub unsafe fn pin(&mut self, token: &IpcToken, context: Context) -> Result<Address> {
        // They all share one context, and a reset closes them.
        if self.imports.first().is_some_and(|import| !import.context.is_alive()) {
            self.retire(|_| true);
        }
        let mut import = match self.position(token.buffer_id) {
            Some(index) => self.imports.remove(index),
            // SAFETY: the caller vouches for the token.
            None => unsafe { self.open(token, context) }?,
        };
        import.pins += 1;
        let base = import.base;
        self.imports.push(import);
        Ok(base)
    }

    pub fn unpin(&mut self, buffer_id: u64) {
        let index = self.position(buffer_id).expect("a pinned import stays open");
        let import = &mut self.imports[index];
        import.pins -= 1;
        if import.pins == 0 && import.retired {
            self.imports.remove(index);
        } else if self.imports.len() > MOST_IDLE {
            self.close_surplus();
        }
    }

    /// Closes the chosen imports: the idle ones now, and the others with their last pin.
    pub fn retire(&mut self, chosen: impl Fn(&Import) -> bool) {
        self.imports.retain_mut(|import| {
            import.retired |= chosen(import);
            import.pins > 0 || !import.retired
        });
    }

    fn position(&self, buffer_id: u64) -> Option<usize> {
        self.imports.iter().rposition(|import| import.buffer_id == buffer_id)
    }

    /// One unpinning adds at most one idle import.
    fn close_surplus(&mut self) {
        let idle = (0..self.imports.len()).filter(|&index| self.imports[index].pins == 0);
        if let Some(oldest) = idle.rev().nth(MOST_IDLE) {
            self.imports.remove(oldest);
        }
    }

    /// # Safety
    /// The token must be genuine.
    unsafe fn open(&mut self, token: &IpcToken, context: Context) -> Result<Import> {
        // Two live allocations cannot overlap, so the exporter has freed these.
        let span = token.span();
        self.retire(|old| old.span.start < span.end && span.start < old.span.end);

        // Only one context per GPU may open a process's handles. Copies in the others reach them too.
        let context = self.imports.first().map_or(context, |open| open.context);
        let open = || {
            // SAFETY: the handle is genuine, and not open on this GPU.
            context.fetch(|driver, base| unsafe {
                driver.cuIpcOpenMemHandle_v2(
                    base,
                    IpcHandle(token.handle),
                    sys::IPC_LAZY_PEER_ACCESS,
                )
            })
        };
        let base = open().or_else(|error| match error.code() {
            // The driver maps whole blocks, so a freed neighbour can be in the way too.
            Some(Code::ALREADY_MAPPED | Code::OUT_OF_MEMORY) => {
                self.retire(|old| old.pins == 0);
                open()
            }
            _ => Err(error),
        })?;
        Ok(Import { context, base, buffer_id: token.buffer_id, span, pins: 0, retired: false })
    }
}

impl Drop for Import {
    fn drop(&mut self) {
        // SAFETY: nothing pins the mapping, so no copy uses it.
        let _ = self.context.run(|driver| unsafe { driver.cuIpcCloseMemHandle(self.base) });
    }
}
