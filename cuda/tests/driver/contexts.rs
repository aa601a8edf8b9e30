//! The program's context is used, from any thread, and no thread's is changed.

use std::thread;

use bytelane_cuda::{Buffer, Context, Error, IpcToken, Kind, Location};

use crate::program;
use crate::rig::{assert_count, gpu, isolated};

/// Uses the program's memory on a thread without a context, and returns the context that served.
fn use_on_another_thread(pointer: *mut u8) -> Context {
    let address = pointer as usize;
    let service = thread::spawn(move || {
        // SAFETY: the memory is never freed, and nothing else uses it.
        let mut buffer = unsafe { Buffer::from_raw(address as *mut u8, 64) }.unwrap();
        buffer.fill(0, 64, 9).unwrap();
        assert_eq!((buffer.kind(), buffer.to_vec().unwrap()), (Kind::Device, vec![9; 64]));
        assert_eq!(program::current_context(), 0);
        Location::of(buffer.as_ptr()).unwrap().allocation().unwrap().context().unwrap()
    });
    service.join().unwrap()
}

#[test]
fn memory_is_used_in_its_own_context() {
    isolated(|| {
        program::create_context();
        assert_eq!(Some(use_on_another_thread(program::allocate(64))), Context::current());
        assert_count(|counts| counts.contexts_created, 1);
    });
}

#[test]
fn pooled_memory_borrows_the_primary_context_and_has_no_ipc() {
    isolated(|| {
        program::use_primary_context();
        let pooled = program::allocate_from_pool(64);
        assert_eq!(Some(use_on_another_thread(pooled)), Context::current());
        assert_eq!(IpcToken::export(pooled), Err(Error::NotIpcCapable));
        assert_count(|counts| counts.contexts_created, 1);
    });
}

#[test]
fn no_primary_context_is_created_for_pooled_memory() {
    isolated(|| {
        program::create_context();
        let pooled = program::allocate_from_pool(64) as usize;
        let context = move || Location::of(pooled as *const u8)?.allocation().unwrap().context();
        assert_eq!(thread::spawn(context).join().unwrap(), Err(Error::NoContext { ordinal: 0 }));
        assert_eq!(context().ok(), Context::current());
        assert_eq!(thread::spawn(context).join().unwrap().ok(), Context::current());
        assert_count(|counts| counts.contexts_created, 1);
    });
}

#[test]
fn the_current_context_survives_calls_in_another_even_if_they_fail() {
    isolated(|| {
        let own = program::create_context();
        drop(Buffer::new(gpu(), Kind::Device, 64).unwrap());
        let error = Buffer::new(gpu(), Kind::Device, 1 << 46).unwrap_err();
        assert!(error.to_string().starts_with("cuMemAlloc_v2 failed: out of memory"), "{error}");
        assert_eq!(program::current_context(), own);
    });
}
