//! Just enough of Open MPI 4 and 5 for a transfer. It is loaded at run time, so that the command
//! works where there is no MPI.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::path::Path;
use std::ptr::null_mut;

use anyhow::{Context, Result, ensure};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

/// A communicator or a datatype: the address of one of Open MPI's variables.
type Handle = *mut c_void;

type Init = unsafe extern "C" fn(*mut c_int, *mut *mut *mut c_char) -> c_int;
type CommRank = unsafe extern "C" fn(Handle, *mut c_int) -> c_int;
type Finalize = unsafe extern "C" fn() -> c_int;
#[rustfmt::skip]
type Sendrecv = unsafe extern "C" fn(
    *const u8, c_int, Handle, c_int, c_int,
    *mut u8, c_int, Handle, c_int, c_int,
    Handle, *mut c_void,
) -> c_int;

/// How every component starts, in version 2.1 of the MCA.
#[repr(C)]
struct Component {
    mca_version: [c_int; 3],
    project: [u8; 16],
    project_version: [c_int; 3],
    framework: [u8; 32],
    framework_version: [c_int; 3],
    name: [u8; 64],
}

/// An initialised library. It is never unloaded, since it runs threads.
pub struct Mpi(ManuallyDrop<Library>);

impl Mpi {
    pub fn init(path: &Path) -> Result<Self> {
        // SAFETY: Open MPI may be loaded at any time. Its components need its symbols to be global.
        let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL) };
        let library = library.context("add the folder of Open MPI's libmpi to LD_LIBRARY_PATH")?;
        // SAFETY: the type is the standard's, which allows null arguments.
        succeeded(unsafe { library.get::<Init>(b"MPI_Init")?(null_mut(), null_mut()) })?;
        Ok(Self(ManuallyDrop::new(library)))
    }

    /// The name of the point-to-point layer that Open MPI chose.
    pub fn pml(&self) -> Result<String> {
        let chosen = self.variable("mca_pml_base_selected_component")?.cast::<Component>();
        // SAFETY: the variable starts with such a struct, and `MPI_Init` has filled it in.
        let name = unsafe { (*chosen).name };
        Ok(CStr::from_bytes_until_nul(&name)?.to_string_lossy().into())
    }

    pub fn rank(&self) -> Result<u32> {
        let (world, mut rank) = (self.variable("ompi_mpi_comm_world")?, 0);
        // SAFETY: the type is the standard's, and `rank` is writable.
        succeeded(unsafe { self.0.get::<CommRank>(b"MPI_Comm_rank")?(world, &mut rank) })?;
        Ok(rank.try_into()?)
    }

    pub fn send_receive(&self, peer: u32, outgoing: &[u8], incoming: &mut [u8]) -> Result<()> {
        let (world, byte) =
            (self.variable("ompi_mpi_comm_world")?, self.variable("ompi_mpi_byte")?);
        let (from, sent) = (outgoing.as_ptr(), outgoing.len().try_into()?);
        let (to, room) = (incoming.as_mut_ptr(), incoming.len().try_into()?);
        let (peer, tag, no_status) = (peer.try_into()?, 0, null_mut());
        // SAFETY: the type is the standard's, and the counts are the slices' lengths.
        succeeded(unsafe {
            let call = self.0.get::<Sendrecv>(b"MPI_Sendrecv")?;
            call(from, sent, byte, peer, tag, to, room, byte, peer, tag, world, no_status)
        })
    }

    pub fn finalize(self) -> Result<()> {
        // SAFETY: the type is the standard's, and no call can follow.
        succeeded(unsafe { self.0.get::<Finalize>(b"MPI_Finalize")?() })
    }

    fn variable(&self, name: &str) -> Result<Handle> {
        // SAFETY: only the symbol's address is taken.
        Ok(unsafe { *self.0.get(name.as_bytes())? })
    }
}

fn succeeded(code: c_int) -> Result<()> {
    ensure!(code == 0, "an MPI call failed with code {code}");
    Ok(())
}
