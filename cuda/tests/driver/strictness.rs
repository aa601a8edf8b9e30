//! The stand-in catches the mistakes that it is there to catch.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;

use bytelane_cuda::{Event, Kind, Stream};
use bytelane_tests::{Child, role, this_test_again};

use crate::program::{self, call};
use crate::rig::{gpu, on_stand_in, pattern, patterned};

#[test]
fn device_memory_faults_for_the_cpu_and_for_the_kernel() {
    on_stand_in(&[], || {
        let buffer = patterned(gpu(), Kind::Device, 0, 64);
        if role().is_some() {
            // SAFETY: this process exists to die here, and leaves no core.
            unsafe {
                libc::prctl(libc::PR_SET_DUMPABLE, 0);
                buffer.as_ptr().read_volatile();
            }
            return;
        }
        let toucher = Child::spawn(&mut this_test_again(), "toucher").wait();
        assert_eq!(toucher.signal(), Some(libc::SIGSEGV));

        let (_reader, writer) = io::pipe().unwrap();
        // SAFETY: the kernel checks the address.
        assert_eq!(unsafe { libc::write(writer.as_raw_fd(), buffer.as_ptr().cast(), 64) }, -1);
        assert_eq!(io::Error::last_os_error().raw_os_error(), Some(libc::EFAULT));
    });
}

#[test]
fn copies_are_deferred_and_checked() {
    on_stand_in(&[], || {
        let (stream, mut event) = (Stream::new(gpu()).unwrap(), Event::new(gpu()).unwrap());
        let (from, to) =
            (patterned(gpu(), Kind::Device, 1, 8), patterned(gpu(), Kind::Pinned, 2, 8));
        // SAFETY: the stand-in checks each range, and copies only within our calls.
        let copy = |from, len| unsafe { stream.copy(to.as_ptr(), from, len) };
        assert_eq!(copy(from.as_ptr(), 9).unwrap_err().code().unwrap().number(), 1);

        copy(from.as_ptr(), 8).unwrap();
        stream.record(&mut event).unwrap();
        assert_eq!((event.is_done(), to.to_vec()), (Ok(false), Ok(pattern(2, 8))));
        assert_eq!((event.is_done(), to.to_vec()), (Ok(true), Ok(pattern(1, 8))));

        copy(from.as_ptr(), 8).unwrap();
        drop(from);
        assert_eq!(stream.wait().unwrap_err().code().unwrap().number(), 700);
    });
}

#[test]
fn calls_need_initialisation_and_a_context() {
    on_stand_in(&[], || {
        let allocate = || call!(cuMemAlloc_v2(&mut 0 => *mut usize, 8 => usize));
        assert_eq!(allocate(), 3);
        program::init();
        assert_eq!(allocate(), 201);
    });
}
