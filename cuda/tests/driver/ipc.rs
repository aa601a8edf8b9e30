//! Sharing device memory with a separate process.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{self};
use std::thread;

use bytelane_cuda::{Buffer, Context, Error, IpcToken, Kind, Mapping};
use bytelane_tests::{Child, role, this_test_again};

use crate::program;
use crate::rig::{assert_count, gpu, isolated, on_stand_in, pattern, patterned};

const PAGE: usize = 4096;
/// Tokens point this far into their allocations.
const OFFSET: usize = 100;

/// Another process, which allocates and exports on request.
struct Owner {
    socket: UnixStream,
    _child: Child,
}

impl Owner {
    /// In the other process this serves, and does not return.
    fn start() -> Self {
        if role().is_some() {
            Self::serve(io::stdin().as_fd().try_clone_to_owned().unwrap().into());
        }
        let (socket, theirs) = UnixStream::pair().unwrap();
        let child = Child::spawn(this_test_again().stdin(OwnedFd::from(theirs)), "owner");
        Self { socket, _child: child }
    }

    fn serve(mut socket: UnixStream) -> ! {
        let (mut buffers, mut request) = (Vec::new(), [0; 3]);
        while socket.read_exact(&mut request).is_ok() {
            let [keep, seed, pages] = request;
            buffers.truncate(keep.into());
            let buffer = patterned(gpu(), Kind::Device, seed, usize::from(pages) * PAGE);
            let token = IpcToken::export(buffer.as_ptr().wrapping_add(OFFSET)).unwrap();
            socket.write_all(&token.to_bytes()).unwrap();
            buffers.push(buffer);
        }
        process::exit(0)
    }

    /// Frees all but the first `keep` allocations, and exports a new one.
    fn export(&mut self, keep: u8, seed: u8, pages: u8) -> IpcToken {
        let mut bytes = [0; IpcToken::LEN];
        self.socket.write_all(&[keep, seed, pages]).unwrap();
        self.socket.read_exact(&mut bytes).unwrap();
        IpcToken::from_bytes(bytes)
    }
}

fn open(token: IpcToken, context: Context) -> Result<Mapping, Error> {
    // SAFETY: every token here was exported.
    unsafe { token.open(context, PAGE - OFFSET) }
}

#[track_caller]
fn assert_holds(mapping: &Mapping, seed: u8) {
    // SAFETY: the mapping is this long, and nothing writes it.
    let view = unsafe { Buffer::from_raw(mapping.as_ptr(), PAGE - OFFSET) }.unwrap();
    assert_eq!(view.kind(), Kind::Device);
    assert!(view.to_vec().unwrap() == pattern(seed, PAGE)[OFFSET..]);
}

#[test]
fn a_handle_opens_once_for_all_threads_and_contexts() {
    isolated(|| {
        let mut owner = Owner::start();
        let (token, second) = (owner.export(0, 1, 1), owner.export(1, 2, 1));
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| assert_holds(&open(token, gpu()).unwrap(), 1));
            }
        });
        program::create_context();
        assert_holds(&open(token, Context::current().unwrap()).unwrap(), 1);
        assert_count(|counts| counts.ipc_opens, 1);
        assert_holds(&open(second, Context::current().unwrap()).unwrap(), 2);
        // SAFETY: the token was exported.
        assert!(matches!(unsafe { token.open(gpu(), PAGE) }, Err(Error::OutOfBounds { .. })));
    });
}

#[test]
fn a_reused_address_shows_its_new_memory() {
    isolated(|| {
        let mut owner = Owner::start();
        // The same base twice, then a neighbour, then one allocation over both.
        for (keep, seed, pages, now_open) in
            [(0, 1, 1, 1), (0, 2, 1, 1), (1, 3, 1, 2), (0, 4, 3, 1)]
        {
            assert_holds(&open(owner.export(keep, seed, pages), gpu()).unwrap(), seed);
            assert_count(|counts| counts.handles_open, now_open);
        }
    });
}

#[test]
fn the_cache_is_bounded_and_never_closes_what_is_in_use() {
    isolated(|| {
        let mut owner = Owner::start();
        let first = owner.export(0, 0, 1);
        let held = open(first, gpu()).unwrap();
        for seed in 1..150 {
            assert_holds(&open(owner.export(seed, seed, 1), gpu()).unwrap(), seed);
        }
        assert_count(|counts| counts.handles_open, 129);
        first.exporter().close_mappings();
        assert_count(|counts| counts.handles_open, 1);
        assert_holds(&held, 0);
        drop(held);
        assert_count(|counts| counts.handles_open, 0);
        assert_holds(&open(first, gpu()).unwrap(), 0);
    });
}

#[test]
fn a_stale_mapping_that_is_in_use_gives_an_error_and_not_old_bytes() {
    on_stand_in(&[], || {
        let mut owner = Owner::start();
        let held = open(owner.export(0, 1, 1), gpu()).unwrap();
        let token = owner.export(0, 2, 1);
        assert_eq!(open(token, gpu()).unwrap_err().code().unwrap().number(), 208);
        drop(held);
        assert_holds(&open(token, gpu()).unwrap(), 2);
    });
}

#[test]
fn own_tokens_need_no_ipc_and_exports_are_remembered() {
    isolated(|| {
        let buffer = patterned(gpu(), Kind::Device, 1, PAGE);
        let inside = buffer.as_ptr().wrapping_add(OFFSET);
        let token = IpcToken::export(inside).unwrap();
        assert_eq!(open(token, gpu()).unwrap().as_ptr(), inside);
        assert_ne!(IpcToken::export(buffer.as_ptr()).unwrap(), token);
        assert!(program::syncs_memops(inside));
        assert_count(|counts| counts.ipc_exports, 1);
        assert_count(|counts| counts.ipc_opens, 0);
        drop(buffer);
        let _successor = patterned(gpu(), Kind::Device, 2, PAGE);
        assert_eq!(open(token, gpu()).unwrap_err(), Error::Freed);
    });
}

#[test]
fn only_device_memory_is_exported() {
    on_stand_in(&[("CUDA_STAND_IN_FAIL", "ipc-export")], || {
        let export = |kind| IpcToken::export(patterned(gpu(), kind, 0, 8).as_ptr()).unwrap_err();
        for kind in [Kind::Host, Kind::Pinned, Kind::Managed] {
            assert_eq!(export(kind), Error::NotDeviceMemory(kind));
        }
        assert!(matches!(export(Kind::Device), Error::Call { call: "cuIpcGetMemHandle", .. }));
    });
}

#[test]
fn a_refused_open_says_what_ipc_needs() {
    on_stand_in(&[("CUDA_STAND_IN_FAIL", "ipc-open")], || {
        let mut owner = Owner::start();
        let message = open(owner.export(0, 1, 1), gpu()).unwrap_err().to_string();
        assert!(message.starts_with("cuIpcOpenMemHandle_v2 failed: map failed"), "{message}");
        assert!(message.contains("peer access"), "{message}");
    });
}
