//! An `MPI_Op` on a datatype, as the engine's operator on packed bytes.

use std::ffi::{c_int, c_void};

use bytelane::Error;
use bytelane::raw::Operator;

use crate::datatype::{Buffer, Packed, room_for};
use crate::opal::*;
use crate::runtime::runtime;

pub(super) struct Op {
    op: *mut ompi_op_t,
    datatype: *mut ompi_datatype_t,
    comm: *mut ompi_communicator_t,
    element_len: usize,
    /// A predefined operation's index of the datatype.
    predefined: Option<usize>,
}

impl Op {
    /// Nothing for a predefined operation on a type with padding, such as `MPI_DOUBLE_INT`. Packing
    /// would cost more than the engine saves, and all ranks have the same such type.
    ///
    /// # Safety
    /// The arguments must be those of an MPI call, which outlasts the result.
    #[inline(always)]
    pub(super) unsafe fn new(
        op: *mut ompi_op_t,
        datatype: *mut ompi_datatype_t,
        comm: *mut ompi_communicator_t,
    ) -> Option<Self> {
        // SAFETY: the caller's promise.
        let (flags, id, opal) = unsafe { ((*op).o_flags, (*datatype).id, &(*datatype).super_) };
        let mut predefined = None;
        if flags & OMPI_OP_FLAGS_INTRINSIC != 0 {
            let plain = OPAL_DATATYPE_FLAG_PREDEFINED | OPAL_DATATYPE_FLAG_NO_GAPS;
            (u32::from(opal.flags) & plain == plain).then_some(())?;
            // SAFETY: the table has an entry for each predefined datatype.
            let index = unsafe { *(&raw const ompi_op_ddt_map).cast::<c_int>().add(id as usize) };
            predefined = Some(index.try_into().ok()?);
        }
        Some(Self { op, datatype, comm, element_len: opal.size, predefined })
    }

    #[inline(always)]
    unsafe fn apply(
        &self,
        index: usize,
        [left, right, result]: [*mut c_void; 3],
        mut count: c_int,
    ) {
        // SAFETY: the bindings have checked that the operation suits the type, so the first function is
        // there. Neither writes to an operand but the result.
        unsafe {
            let (in_place, apart) = (&(*self.op).o_func.intrinsic, &(*self.op).o_3buff_intrinsic);
            let datatype = &mut { self.datatype };
            if let Some(function) = apart.fns[index].filter(|_| right != result) {
                return function(left, right, result, &mut count, datatype, apart.modules[index]);
            }
            if right != result {
                result.copy_from_nonoverlapping(right, count as usize * self.element_len);
            }
            let function = in_place.fns[index].expect("the operation suits the type");
            function(left, result, &mut count, datatype, in_place.modules[index]);
        }
    }

    /// The program's function gets copies, laid out as its datatype says. It may write to both.
    #[inline(never)]
    unsafe fn call_program(&self, [left, right, result]: [*mut c_void; 3], count: c_int) {
        // SAFETY: each copy has room for the span of so many elements, and the table is the
        // communicator's.
        unsafe {
            let unpacked = |packed: *mut c_void| {
                let (room, base) = self.span_of(count as usize);
                let buffer = Buffer::new(base, count as usize, self.datatype);
                buffer.unpack(packed.cast(), buffer.len);
                (room, base, buffer)
            };
            let ((_left, left, _), (_right, right, buffer)) = (unpacked(left), unpacked(right));
            let table = &*(*self.comm).c_coll;
            let reduce = table.coll_reduce_local.expect("every communicator has it");
            reduce(left, right, count, self.datatype, self.op, table.coll_reduce_local_module);
            buffer.pack(result.cast());
        }
    }

    /// Memory for so many elements, and the address that MPI would be given for it.
    fn span_of(&self, count: usize) -> (Packed, *mut c_void) {
        // SAFETY: the datatype outlasts the call.
        let opal = unsafe { &(*self.datatype).super_ };
        let last = (count as isize - 1) * (opal.ub - opal.lb);
        let (start, end) = (opal.true_lb + last.min(0), opal.true_ub + last.max(0));
        // The base is aligned as the allocation is.
        let start = start & !(align_of::<u128>() as isize - 1);
        let mut room = room_for((end - start) as usize).unwrap_or_else(|_| {
            let why = format!("cannot allocate {} bytes for a reduction's operand", end - start);
            runtime().fail(&Error::System(why))
        });
        let base = room.as_mut_ptr().wrapping_offset(-start).cast();
        (room, base)
    }
}

impl Operator for Op {
    fn element_len(&self) -> usize {
        self.element_len
    }

    fn is_commutative(&self) -> bool {
        // SAFETY: it outlasts the call.
        unsafe { (*self.op).o_flags & OMPI_OP_FLAGS_COMMUTE != 0 }
    }

    unsafe fn combine(&self, left: *const u8, right: *const u8, result: *mut u8, len: usize) {
        let (mut arrays, mut elements) = ([left.cast_mut(), right.cast_mut(), result], 1);
        if len != self.element_len {
            elements = len / self.element_len;
        }
        while elements > 0 {
            let count = elements.min(c_int::MAX as usize);
            // SAFETY: the caller's promise, for the next elements.
            unsafe {
                match self.predefined {
                    Some(index) => self.apply(index, arrays.map(|it| it.cast()), count as c_int),
                    None => self.call_program(arrays.map(|it| it.cast()), count as c_int),
                }
            }
            arrays = arrays.map(|array| array.wrapping_add(count * self.element_len));
            elements -= count;
        }
    }
}
