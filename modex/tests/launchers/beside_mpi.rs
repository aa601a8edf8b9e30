//! Sharing PMIx with Open MPI in one process.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use bytelane_modex::detect;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use crate::Starter;
use crate::orphans::{join_and_leave, last_words, live_on};
use crate::scenarios::{LIMIT, check_every_record, join};
use crate::two_nodes::MPIRUN;

/// Open MPI, loaded at run time so that the other tests run without it.
struct Mpi(&'static Library);

impl Mpi {
    fn load() -> Self {
        // SAFETY: Open MPI may be loaded at any time, and is never unloaded here.
        let library = unsafe { Library::open(Some("libmpi.so.40"), RTLD_NOW | RTLD_GLOBAL) };
        Self(Box::leak(Box::new(library.unwrap())))
    }

    fn init(self) -> Self {
        type Init = unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int;
        // SAFETY: this is the standard's signature, and it allows null arguments.
        unsafe {
            let init = self.0.get::<Init>(b"MPI_Init").unwrap();
            assert_eq!(init(null_mut(), null_mut()), 0);
        }
        self
    }

    fn barrier_and_finalize(self) {
        type Barrier = unsafe extern "C" fn(*mut c_void) -> c_int;
        type Finalize = unsafe extern "C" fn() -> c_int;
        // SAFETY: these are Open MPI's signatures, and it checks that it is initialised.
        unsafe {
            let world = self.0.get::<*mut c_void>(b"ompi_mpi_comm_world").unwrap();
            assert_eq!(self.0.get::<Barrier>(b"MPI_Barrier").unwrap()(*world), 0);
            assert_eq!(self.0.get::<Finalize>(b"MPI_Finalize").unwrap()(), 0);
        }
    }
}

#[test]
fn mpi_starts_first_and_ends_last() {
    MPIRUN.run(3, || {
        let mpi = Mpi::load().init();
        check_every_record(&mut *join());
        mpi.barrier_and_finalize();
    });
}

#[test]
fn mpi_starts_last_and_ends_first() {
    MPIRUN.run(3, || {
        let mut launcher = join();
        Mpi::load().init().barrier_and_finalize();
        check_every_record(&mut *launcher);
        launcher.fence(LIMIT).unwrap();
    });
}

#[test]
fn mpi_starts_first_and_ends_first() {
    MPIRUN.run(3, || {
        let mpi = Mpi::load().init();
        let mut launcher = join();
        mpi.barrier_and_finalize();
        check_every_record(&mut *launcher);
        launcher.fence(LIMIT).unwrap();
    });
}

#[test]
fn mpi_starts_last_and_ends_last() {
    MPIRUN.run(3, || {
        let mut launcher = join();
        let mpi = Mpi::load().init();
        check_every_record(&mut *launcher);
        launcher.finalize().unwrap();
        mpi.barrier_and_finalize();
    });
}

#[test]
fn pmi1_is_left_to_a_running_mpi() {
    let hydra = Starter {
        command: "mpiexec.hydra -iface lo -hosts localhost -genv OMPI_MCA_ess_singleton_isolated 1 \
                  -genv OMPI_MCA_pml ob1 -genv OMPI_MCA_btl self",
        kind: "pmi-1",
    };
    hydra.run(1, || {
        let mpi = Mpi::load().init();
        let message = detect(LIMIT).err().unwrap().to_string();
        assert!(message.contains("MPI communicator"), "{message}");
        mpi.barrier_and_finalize();
    });
}

#[test]
fn mpi_starts_after_the_job_is_left() {
    MPIRUN.run(3, || {
        let mpi = Mpi::load();
        join().finalize().unwrap();
        mpi.init().barrier_and_finalize();
    });
}

#[test]
fn mpi_is_loaded_but_never_starts() {
    MPIRUN.run(3, || {
        Mpi::load();
        join().finalize().unwrap();
    });
}

#[test]
fn mpi_still_hears_that_the_launcher_was_killed() {
    let start = || {
        Mpi::load().init();
        join_and_leave()
    };
    let Some(words) = last_words(&MPIRUN, start, || live_on("rank")) else { return };
    assert!(!words.contains("lives on") && !words.contains("bytelane:"), "{words}");
}

#[test]
fn joining_after_mpi_has_ended_gives_the_remedy() {
    MPIRUN.run(3, || {
        Mpi::load().init().barrier_and_finalize();
        let message = detect(LIMIT).err().unwrap().to_string();
        assert!(message.contains("before MPI_Finalize"), "{message}");
    });
}
