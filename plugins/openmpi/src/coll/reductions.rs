//! The collectives that combine. Open MPI makes each call, so its arguments are valid.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::slice;

use bytelane::raw::{Blocks, Collective, Operator};

use super::module::{IN_PLACE, Module, code, hand_down};
use super::operator::Op;
use super::staging::{Staged, back_to_back};
use crate::datatype::Buffer;
use crate::opal::*;

/// Runs a reduction whose input and output are alike. `to` is nothing for a rank that gets no result.
#[inline(always)]
unsafe fn run<'a>(
    module: Module<'_>,
    (from, to): (*const c_void, Option<*mut c_void>),
    (count, datatype): (c_int, *mut ompi_datatype_t),
    call: impl FnOnce(*const [u8], *mut [u8]) -> Collective<'a>,
) -> Result<Option<Staged>, c_int> {
    // SAFETY: the arguments are an MPI call's, and the staged bytes outlast the run.
    unsafe {
        let buffer = |base| Buffer::new(base, count as usize, datatype);
        if buffer(from).len == 0 {
            return Ok(None);
        }
        let is_in_place = from == IN_PLACE;
        let output =
            to.map(|to| Staged::output_with_contents(buffer(to), is_in_place)).transpose()?;
        let input = (!is_in_place).then(|| Staged::input(buffer(from))).transpose()?;
        let either = input.as_ref().or(output.as_ref()).ok_or(MPI_ERR_BUFFER as c_int)?.bytes;
        module.run(&call(either, output.as_ref().map_or(either, |it| it.bytes)))?;
        Ok(output)
    }
}

#[inline(always)]
fn deliver(output: Result<Option<Staged>, c_int>) -> c_int {
    code(|| output.map(|output| output.into_iter().for_each(Staged::deliver)))
}

pub(super) unsafe extern "C" fn allreduce(
    from: *const c_void,
    to: *mut c_void,
    count: c_int,
    datatype: *mut ompi_datatype_t,
    op: *mut ompi_op_t,
    comm: *mut ompi_communicator_t,
    _: *mut mca_coll_base_module_t,
) -> c_int {
    // SAFETY: this is Open MPI's call.
    unsafe {
        let module = Module::of(comm);
        let Some(operator) = &Op::new(op, datatype, comm) else {
            return hand_down!(module.allreduce(from, to, count, datatype, op, comm));
        };
        let call = |input, output| Collective::AllReduce { input, output, operator };
        deliver(run(module, (from, Some(to)), (count, datatype), call))
    }
}

pub(super) unsafe extern "C" fn reduce(
    from: *const c_void,
    to: *mut c_void,
    count: c_int,
    datatype: *mut ompi_datatype_t,
    op: *mut ompi_op_t,
    root: c_int,
    comm: *mut ompi_communicator_t,
    _: *mut mca_coll_base_module_t,
) -> c_int {
    // SAFETY: this is Open MPI's call.
    unsafe {
        let module = Module::of(comm);
        let Some(operator) = &Op::new(op, datatype, comm) else {
            return hand_down!(module.reduce(from, to, count, datatype, op, root, comm));
        };
        let root = root as u32;
        let to = (module.communicator.rank == root).then_some(to);
        let call = |input, output| Collective::Reduce { input, output, operator, root };
        deliver(run(module, (from, to), (count, datatype), call))
    }
}

pub(super) unsafe extern "C" fn reduce_scatter(
    from: *const c_void,
    to: *mut c_void,
    counts: *const c_int,
    datatype: *mut ompi_datatype_t,
    op: *mut ompi_op_t,
    comm: *mut ompi_communicator_t,
    _: *mut mca_coll_base_module_t,
) -> c_int {
    // SAFETY: this is Open MPI's call, which has a count for each rank.
    unsafe {
        let module = Module::of(comm);
        let Some(operator) = Op::new(op, datatype, comm) else {
            return hand_down!(module.reduce_scatter(from, to, counts, datatype, op, comm));
        };
        let counts = slice::from_raw_parts(counts, module.communicator.size());
        let ranges = back_to_back(counts.iter().map(|&it| it as usize * operator.element_len()));
        let own = counts[module.communicator.rank as usize] as usize;
        let all = counts.iter().map(|&count| count as usize).sum();
        code(|| scatter(module, (from, to), (all, own, datatype), Some(&ranges), &operator))
    }
}

pub(super) unsafe extern "C" fn reduce_scatter_block(
    from: *const c_void,
    to: *mut c_void,
    count: c_int,
    datatype: *mut ompi_datatype_t,
    op: *mut ompi_op_t,
    comm: *mut ompi_communicator_t,
    _: *mut mca_coll_base_module_t,
) -> c_int {
    // SAFETY: this is Open MPI's call.
    unsafe {
        let module = Module::of(comm);
        let Some(operator) = Op::new(op, datatype, comm) else {
            return hand_down!(module.reduce_scatter_block(from, to, count, datatype, op, comm));
        };
        let counts = (count as usize * module.communicator.size(), count as usize, datatype);
        code(|| scatter(module, (from, to), counts, None, &operator))
    }
}

/// The counts are those of all blocks, and of this rank's. The blocks are equal, or else at `ranges`.
unsafe fn scatter(
    module: Module<'_>,
    (from, to): (*const c_void, *mut c_void),
    (all, own, datatype): (usize, usize, *mut ompi_datatype_t),
    ranges: Option<&[Range<usize>]>,
    operator: &Op,
) -> Result<(), c_int> {
    // SAFETY: the arguments are an MPI call's, and the staged bytes outlast the run.
    unsafe {
        let all = Buffer::new(if from == IN_PLACE { to } else { from }, all, datatype);
        let own = Buffer::new(to, own, datatype);
        if all.len == 0 {
            return Ok(());
        }
        // In place, the result goes where other ranks' blocks may lie.
        let output = if from == IN_PLACE { Staged::room(own) } else { Staged::output(own) }?;
        let staged = Staged::input(all)?;
        let input =
            ranges.map_or(Blocks::equal(staged.bytes, own.len), |it| Blocks::at(staged.bytes, it));
        module.run(&Collective::ReduceScatter { input, output: output.bytes, operator })?;
        output.deliver();
        Ok(())
    }
}
