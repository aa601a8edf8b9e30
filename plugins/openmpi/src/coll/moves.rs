//! The collectives that only copy. Open MPI makes each call, so its arguments are valid.

use std::ffi::{c_int, c_void};
use std::slice;

use bytelane::raw::{Blocks, Collective};

use super::module::{IN_PLACE, Module, code, hand_down};
use super::staging::{Staged, StagedBlocks};
use crate::cuda;
use crate::datatype::Buffer;
use crate::opal::*;

/// Up to this length for each rank, the PML copies GPU memory through the host too.
const LONGEST_STAGED: usize = 64 << 10;

/// Beyond this length for each rank, an all-to-all across hosts is a message for each pair in any module.
const LONGEST_BY_HOSTS: usize = 1 << 10;

/// Whether any rank's `len` bytes may lie on a GPU, and had better go straight from there.
#[inline(always)]
fn may_go_between_gpus(len: usize) -> bool {
    len > LONGEST_STAGED && cuda::is_on()
}

pub(super) unsafe extern "C" fn barrier(
    comm: *mut ompi_communicator_t,
    _: *mut mca_coll_base_module_t,
) -> c_int {
    // SAFETY: this is Open MPI's call.
    code(|| unsafe { Module::of(comm).run(&Collective::Barrier) }.map(drop))
}

pub(super) unsafe extern "C" fn bcast(
    base: *mut c_void,
    count: c_int,
    datatype: *mut ompi_datatype_t,
    root: c_int,
    comm: *mut ompi_communicator_t,
    _: *mut mca_coll_base_module_t,
) -> c_int {
    // SAFETY: this is Open MPI's call, and the staged bytes outlast the run.
    unsafe {
        let (module, buffer) = (Module::of(comm), Buffer::new(base, count as usize, datatype));
        if module.hosts().is_none() || buffer.len == 0 || may_go_between_gpus(buffer.len) {
            return hand_down!(module.bcast(base, count, datatype, root, comm));
        }
        code(|| {
            let is_root = module.communicator.rank == root as u32;
            let staged = Staged::output_with_contents(buffer, is_root)?;
            let len =
                module.run(&Collective::Broadcast { buffer: staged.bytes, root: root as u32 })?;
            (!is_root).then(|| staged.deliver_first(len));
            if len <= buffer.len { Ok(()) } else { Err(MPI_ERR_TRUNCATE as c_int) }
        })
    }
}

/// A buffer with `count` elements for each rank, and the bytes of that many.
#[inline(always)]
unsafe fn blocks(
    module: Module<'_>,
    (base, count, datatype): (*const c_void, c_int, *mut ompi_datatype_t),
) -> (Buffer, usize) {
    // SAFETY: the arguments are an MPI call's.
    let buffer = |count| unsafe { Buffer::new(base, count, datatype) };
    (buffer(count as usize * module.communicator.size()), buffer(count as usize).len)
}

pub(super) unsafe extern "C" fn allgather(
    from: *const c_void,
    from_count: c_int,
    from_type: *mut ompi_datatype_t,
    to: *mut c_void,
    to_count: c_int,
    to_type: *mut ompi_datatype_t,
    comm: *mut ompi_communicator_t,
    _: *mut mca_coll_base_module_t,
) -> c_int {
    // SAFETY: this is Open MPI's call, and the staged bytes outlast the run.
    unsafe {
        let module = Module::of(comm);
        let (all, each) = blocks(module, (to, to_count, to_type));
        if each == 0 || may_go_between_gpus(each) {
            return hand_down!(
                module.allgather(from, from_count, from_type, to, to_count, to_type, comm)
            );
        }
        code(|| {
            let output = Staged::output_with_contents(all, from == IN_PLACE)?;
            let stage =
                || Staged::input_of(Buffer::new(from, from_count as usize, from_type), each);
            let staged = (from != IN_PLACE).then(stage).transpose()?;
            let start = module.communicator.rank as usize * each;
            let own = output.part(start..start + each);
            let mut input = staged.as_ref().map_or(own, |it| it.bytes);
            // MPI forbids it, but programs do give one buffer twice.
            if from == to {
                own.cast::<u8>().copy_from(std::mem::replace(&mut input, own).cast(), each);
            }
            module
                .run(&Collective::AllGather { input, output: Blocks::equal(output.bytes, each) })?;
            output.deliver();
            Ok(())
        })
    }
}

pub(super) unsafe extern "C" fn allgatherv(
    from: *const c_void,
    from_count: c_int,
    from_type: *mut ompi_datatype_t,
    to: *mut c_void,
    counts: *const c_int,
    offsets: *const c_int,
    to_type: *mut ompi_datatype_t,
    comm: *mut ompi_communicator_t,
    _: *mut mca_coll_base_module_t,
) -> c_int {
    // SAFETY: this is Open MPI's call, which has a count and an offset for each rank. The staged bytes
    // outlast the run.
    unsafe {
        let module = Module::of(comm);
        let (rank, size) = (module.communicator.rank as usize, module.communicator.size());
        let extent = (*to_type).super_.ub - (*to_type).super_.lb;
        let block = |(&count, &offset): (&c_int, &c_int)| {
            Buffer::new(to.wrapping_byte_offset(offset as isize * extent), count as usize, to_type)
        };
        let places =
            slice::from_raw_parts(counts, size).iter().zip(slice::from_raw_parts(offsets, size));
        let blocks = Vec::from_iter(places.map(block));
        let longest = blocks.iter().map(|block| block.len).max().unwrap_or(0);
        if longest == 0 || may_go_between_gpus(longest) {
            return hand_down!(
                module.allgatherv(from, from_count, from_type, to, counts, offsets, to_type, comm)
            );
        }
        code(|| {
            let own = if from == IN_PLACE {
                blocks[rank]
            } else {
                Buffer::new(from, from_count as usize, from_type)
            };
            let (input, output) =
                (Staged::input_of(own, blocks[rank].len)?, StagedBlocks::new(&blocks)?);
            module.run(&Collective::AllGather { input: input.bytes, output: output.blocks() })?;
            output.deliver(&blocks);
            Ok(())
        })
    }
}

pub(super) unsafe extern "C" fn alltoall(
    from: *const c_void,
    from_count: c_int,
    from_type: *mut ompi_datatype_t,
    to: *mut c_void,
    to_count: c_int,
    to_type: *mut ompi_datatype_t,
    comm: *mut ompi_communicator_t,
    _: *mut mca_coll_base_module_t,
) -> c_int {
    // SAFETY: this is Open MPI's call, and the staged bytes outlast the run.
    unsafe {
        let module = Module::of(comm);
        let (all, each) = blocks(module, (to, to_count, to_type));
        let is_pairwise = each > LONGEST_BY_HOSTS && module.hosts().is_some_and(|hosts| hosts > 1);
        if each == 0 || is_pairwise || may_go_between_gpus(each) {
            return hand_down!(
                module.alltoall(from, from_count, from_type, to, to_count, to_type, comm)
            );
        }
        code(|| {
            let (output, size) =
                (Staged::output_with_contents(all, from == IN_PLACE)?, module.communicator.size());
            let stage = || match Buffer::new(from, from_count as usize * size, from_type) {
                buffer if buffer.len == all.len => Staged::input(buffer),
                buffer => Staged::padded(buffer, size, each),
            };
            let staged = (from != IN_PLACE).then(stage).transpose()?;
            let input = Blocks::equal(staged.as_ref().unwrap_or(&output).bytes, each);
            module
                .run(&Collective::AllToAll { input, output: Blocks::equal(output.bytes, each) })?;
            output.deliver();
            Ok(())
        })
    }
}
