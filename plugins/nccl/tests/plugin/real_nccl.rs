//! NCCL itself, on a GPU. Its two ranks share the first, and pass for two hosts.

use std::ffi::{c_int, c_void};
use std::io::{self, Write};
use std::{env, ptr};

use bytelane_tests::Rank;
use libloading::Library;

use crate::abi::plugin_path;
use crate::job;

const INT32: c_int = 2;
const SUM: c_int = 0;

#[derive(Clone, Copy)]
#[repr(C)]
struct UniqueId([u8; 128]);

/// Calls a function of CUDA's or NCCL's with exactly these arguments, and gives its status.
macro_rules! call {
    ($library:ident.$name:ident($($argument:expr),*)) => {
        // SAFETY: the arguments are those that the function is documented to take.
        unsafe {
            let name = stringify!($name).as_bytes();
            let function: extern "C" fn($(call!(@type $argument)),*) -> c_int =
                *$library.get(name).unwrap();
            function($($argument),*)
        }
    };
    (@type $argument:expr) => { _ };
}

macro_rules! check {
    ($($call:tt)*) => { assert_eq!(call!($($call)*), 0, "{}", stringify!($($call)*)) };
}

fn libraries() -> Result<[Library; 2], String> {
    // SAFETY: both may be loaded at any time.
    let load = |name| unsafe { Library::new(name) }.map_err(|error| error.to_string());
    let (cuda, nccl) = (load("libcuda.so.1")?, load("libnccl.so.2")?);
    match call!(cuda.cuInit(0_u32)) {
        0 => Ok([cuda, nccl]),
        status => Err(format!("there is no usable GPU (CUDA error {status})")),
    }
}

fn all_reduce(rank: &Rank) {
    // SAFETY: no other thread of this process is at work yet.
    unsafe { env::set_var("NCCL_HOSTID", format!("host{}", rank.index)) };
    let [cuda, nccl] = &*Box::leak(Box::new(libraries().unwrap()));
    let (mut gpu, mut context, mut comm) =
        (0, ptr::null_mut::<c_void>(), ptr::null_mut::<c_void>());
    check!(cuda.cuDeviceGet(&raw mut gpu, 0));
    check!(cuda.cuDevicePrimaryCtxRetain(&raw mut context, gpu));
    check!(cuda.cuCtxSetCurrent(context));

    if rank.index == 0 {
        let mut id = UniqueId([0; 128]);
        check!(nccl.ncclGetUniqueId(&raw mut id));
        rank.publish("id", &id.0);
    }
    let id = UniqueId(rank.fetch("id", 0).try_into().unwrap());
    check!(nccl.ncclCommInitRank(&raw mut comm, 2, id, rank.index as c_int));

    for count in [1, 1250, 1 << 22] {
        let mut values = Vec::from_iter((0..count).map(|at| (at + 1) << rank.index));
        let (mut buffer, bytes, stream) = (0_u64, size_of_val(&*values), ptr::null::<c_void>());
        check!(cuda.cuMemAlloc_v2(&raw mut buffer, bytes));
        check!(cuda.cuMemcpyHtoD_v2(buffer, values.as_ptr(), bytes));
        check!(nccl.ncclAllReduce(buffer, buffer, count as usize, INT32, SUM, comm, stream));
        check!(cuda.cuCtxSynchronize());
        check!(cuda.cuMemcpyDtoH_v2(values.as_mut_ptr(), buffer, bytes));
        check!(cuda.cuMemFree_v2(buffer));
        assert!(values.into_iter().eq((0..count).map(|at| 3 * (at + 1))), "{count} values");
    }
    rank.barrier("reduced");
    check!(nccl.ncclCommDestroy(comm));
}

#[test]
fn real_nccl_all_reduces_through_the_plugin() {
    if let Err(reason) = libraries() {
        // Not the harness's `skip`, since CI may lack a GPU. `eprintln!` would be captured.
        return writeln!(io::stderr(), "SKIPPED real_nccl: {reason}").unwrap();
    }
    let settings = [
        ("NCCL_NET", "bytelane"),
        ("NCCL_SOCKET_IFNAME", "lo"),
        ("NCCL_RAS_ENABLE", "0"),
        ("NCCL_P2P_DISABLE", "1"),
        ("NCCL_SHM_DISABLE", "1"),
        ("NCCL_NVLS_ENABLE", "0"),
        ("NCCL_MNNVL_ENABLE", "0"),
        ("NCCL_DEBUG", "INFO"),
        ("NCCL_DEBUG_SUBSYS", "INIT,NET"),
    ];
    let job = job(2).envs(settings);
    // Every release of NCCL looks for this name.
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(plugin_path(), folder.path().join("libnccl-net.so")).unwrap();
    let inherited = env::var_os("LD_LIBRARY_PATH");
    let path =
        [folder.path().into()].into_iter().chain(inherited.iter().flat_map(env::split_paths));
    let Some(outcome) =
        job.env("LD_LIBRARY_PATH", env::join_paths(path).unwrap()).each_rank(all_reduce)
    else {
        return;
    };
    for proof in ["Using network bytelane", "via NET/bytelane/", "setting NCCL_PROTO=simple"] {
        assert!(outcome.stdout.contains(proof), "no `{proof}` in {outcome}");
    }
}
