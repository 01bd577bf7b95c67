//! Operators as opaque handles, and their shape inference.

use oplane::{AnyOperator, Backward, Cast, Context, Forward, Plan, Saved, Spec};

use crate::attrs::*;
use crate::dlpack::{DLTensor, convert_each};
use crate::foreign::{
    Growable, array, borrow, check_count, check_pointer, create, destroy, with_room,
};
use crate::status::{Failure, OplaneStatus, Result, ensure, guard};

/// Which computation of an operator a plan is for.
pub type OplanePass = i32;

/// The outputs, from the inputs.
pub const OPLANE_FORWARD: OplanePass = 0;
/// The gradient of each input, from the gradient of each output. The elementwise operators, the
/// norms, Gather, and maxima and minima take their one gradient followed by the forward inputs. A
/// condition and indices have no gradient. Max pooling may be given its saved int64 indices in
/// place of its input, in the order of its `indices` attribute or else row-major. An index of -1
/// sends nothing, and any other outside its own window fails the run.
pub const OPLANE_BACKWARD: OplanePass = 1;
/// Only the gradient of the first of several inputs.
pub const OPLANE_BACKWARD_LEFT: OplanePass = 2;
/// Only the gradient of the second of several inputs.
pub const OPLANE_BACKWARD_RIGHT: OplanePass = 3;
/// Only the gradient of input 0 of several. Shifted left by `i`, it names input `i`, and several
/// such bits together name each of their inputs.
pub const OPLANE_BACKWARD_OF_INPUT: OplanePass = 256;

/// An operator with its attributes, which it has copied. It is immutable.
pub struct OplaneOp(pub(crate) AnyOperator);

impl OplaneOp {
    pub(crate) fn new(op: impl Forward) -> Self {
        Self(AnyOperator::new(op))
    }

    pub(crate) fn plan(
        &self,
        pass: OplanePass,
        context: &Context,
        inputs: &[Spec],
        outputs: &[Spec],
    ) -> Result<Plan> {
        Ok(match self.backward(pass)? {
            None => context.plan(&self.0, inputs, outputs),
            Some(backward) => context.plan(&backward, inputs, outputs),
        }?)
    }

    /// `None` for the forward pass.
    pub(crate) fn backward(&self, pass: OplanePass) -> Result<Option<Backward<AnyOperator>>> {
        let (signature, backward) = (self.0.signature(), Backward::new(self.0.clone()));
        let has_several = signature.saved() == Some(Saved::Inputs)
            && (signature.inputs().len() > 1 || signature.is_variadic());
        let backward = match pass {
            OPLANE_FORWARD => return Ok(None),
            OPLANE_BACKWARD => backward,
            OPLANE_BACKWARD_LEFT if has_several => backward.with_respect_to([0]),
            OPLANE_BACKWARD_RIGHT if has_several => backward.with_respect_to([1]),
            _ if has_several && pass > 0 && pass % OPLANE_BACKWARD_OF_INPUT == 0 => {
                let bits = pass / OPLANE_BACKWARD_OF_INPUT;
                backward.with_respect_to(
                    (0..OplanePass::BITS as usize).filter(|input| bits >> input & 1 == 1),
                )
            }
            _ => {
                let expected =
                    if has_several { "0 to 3, or bits that name inputs" } else { "0 or 1" };
                return Err(Failure::new(
                    crate::OPLANE_ERROR_ARGUMENT,
                    format!("pass is {pass}, expected {expected}"),
                ));
            }
        };
        Ok(Some(backward))
    }
}

/// Makes a Pad.
///
/// # Safety
/// `attrs` must hold what its comments say, and `result` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_op_pad(
    attrs: *const OplanePadAttrs,
    result: *mut *mut OplaneOp,
) -> OplaneStatus {
    // SAFETY: the caller's contract.
    unsafe { create(result, || Growable::read(attrs, "attrs")?.to_operator().map(OplaneOp::new)) }
}

/// Makes a Concat.
///
/// # Safety
/// `attrs` must hold what its comments say, and `result` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_op_concat(
    attrs: *const OplaneConcatAttrs,
    result: *mut *mut OplaneOp,
) -> OplaneStatus {
    // SAFETY: the caller's contract.
    unsafe { create(result, || Growable::read(attrs, "attrs")?.to_operator().map(OplaneOp::new)) }
}

/// Makes a Split.
///
/// # Safety
/// `attrs` must hold what its comments say, and `result` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_op_split(
    attrs: *const OplaneSplitAttrs,
    result: *mut *mut OplaneOp,
) -> OplaneStatus {
    // SAFETY: the caller's contract.
    unsafe { create(result, || Growable::read(attrs, "attrs")?.to_operator().map(OplaneOp::new)) }
}

/// Makes a Transpose.
///
/// # Safety
/// `attrs` must hold what its comments say, and `result` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_op_transpose(
    attrs: *const OplaneTransposeAttrs,
    result: *mut *mut OplaneOp,
) -> OplaneStatus {
    // SAFETY: the caller's contract.
    unsafe { create(result, || Growable::read(attrs, "attrs")?.to_operator().map(OplaneOp::new)) }
}

/// Makes an average pooling.
///
/// # Safety
/// `attrs` must hold what its comments say, and `result` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_op_avg_pool(
    attrs: *const OplanePoolAttrs,
    result: *mut *mut OplaneOp,
) -> OplaneStatus {
    // SAFETY: the caller's contract.
    unsafe { create(result, || Growable::read(attrs, "attrs")?.to_avg_pool().map(OplaneOp::new)) }
}

/// Makes a max pooling.
///
/// # Safety
/// `attrs` must hold what its comments say, and `result` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_op_max_pool(
    attrs: *const OplanePoolAttrs,
    result: *mut *mut OplaneOp,
) -> OplaneStatus {
    // SAFETY: the caller's contract.
    unsafe { create(result, || Growable::read(attrs, "attrs")?.to_max_pool().map(OplaneOp::new)) }
}

/// Makes an adaptive average pooling.
///
/// # Safety
/// `attrs` must hold what its comments say, and `result` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_op_adaptive_avg_pool(
    attrs: *const OplaneAdaptivePoolAttrs,
    result: *mut *mut OplaneOp,
) -> OplaneStatus {
    // SAFETY: `result` is writable, and `attrs` has its `struct_size` bytes and `count` sizes.
    unsafe { create(result, || Growable::read(attrs, "attrs")?.to_avg_pool().map(OplaneOp::new)) }
}

/// Makes an adaptive max pooling.
///
/// # Safety
/// `attrs` must hold what its comments say, and `result` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_op_adaptive_max_pool(
    attrs: *const OplaneAdaptivePoolAttrs,
    result: *mut *mut OplaneOp,
) -> OplaneStatus {
    // SAFETY: `result` is writable, and `attrs` has its `struct_size` bytes and `count` sizes.
    unsafe { create(result, || Growable::read(attrs, "attrs")?.to_max_pool().map(OplaneOp::new)) }
}

/// Makes a Cast, which converts to the output's dtype. With one dtype on both sides it copies.
///
/// # Safety
/// `result` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_op_cast(result: *mut *mut OplaneOp) -> OplaneStatus {
    // SAFETY: the caller's contract.
    unsafe { create(result, || Ok(OplaneOp::new(Cast))) }
}

/// `.ci/tables` declares these in the header, since cbindgen does not expand macros.
macro_rules! row {
    ($(#[$doc:meta])* $op:ident as $name:ident($($operand:ident: $role:ident),+ $(; $attribute:ident = $default:literal)*) $($rest:tt)+) => {
        paste::paste! {
            $(#[$doc])*
            ///
            /// # Safety
            /// `result` must be writable.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn [<oplane_op_ $name>]($($attribute: f64,)* result: *mut *mut OplaneOp) -> OplaneStatus {
                // SAFETY: `result` is writable, and nothing else is foreign.
                unsafe { create(result, || Ok(OplaneOp::new(oplane::$op { $($attribute),* }))) }
            }
        }
    };
}

oplane::for_each_elementwise!(row);

/// Frees an operator. Its plans stay valid. Null is ignored.
///
/// # Safety
/// `op` must not be used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_op_destroy(op: *mut OplaneOp) {
    // SAFETY: the caller's contract.
    unsafe { destroy(op) }
}

/// Sets the `ndim` and `shape` of each forward output, from those of the inputs. No other field is
/// read or written. On entry, an output's `ndim` says how many lengths its `shape` has room for. Only
/// Gather's has a greater rank than every input: the sum of theirs, less one.
///
/// # Safety
/// `op` must be live, each array must have its count of tensors, and each shape `ndim` entries.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_op_infer_shapes(
    op: *const OplaneOp,
    inputs: *const DLTensor,
    input_count: usize,
    outputs: *mut DLTensor,
    output_count: usize,
) -> OplaneStatus {
    guard(|| {
        // SAFETY: the caller's contract.
        let (op, lengths) = unsafe {
            let inputs = array(inputs, input_count, "inputs")?;
            (borrow(op, "op")?, convert_each(inputs, "input", |input| input.lengths())?)
        };
        let mut borrowed = with_room(lengths.len())?;
        borrowed.extend(lengths.iter().map(|shape| &shape[..]));
        let shapes = op.0.output_shapes(&borrowed)?;
        check_count(output_count, shapes.len(), "outputs")?;
        // SAFETY: the caller's contract.
        let rooms = unsafe { array(outputs, output_count, "outputs") }?.iter().zip(&shapes);
        for (index, (output, shape)) in rooms.enumerate() {
            check_room(output, shape.len())
                .map_err(|failure| failure.within(format_args!("output {index}")))?;
        }
        for (index, shape) in shapes.iter().enumerate() {
            // SAFETY: the output exists, and its shape has room.
            unsafe { set_shape(outputs.add(index), shape) };
        }
        Ok(())
    })
}

/// # Safety
/// The tensor must be writable, and [have room](check_room) for the shape.
pub(crate) unsafe fn set_shape(tensor: *mut DLTensor, shape: &[usize]) {
    // SAFETY: the caller lends the tensor, and as many lengths as are written.
    unsafe {
        (*tensor).ndim = shape.len() as i32;
        for (axis, &len) in shape.iter().enumerate() {
            (*tensor).shape.add(axis).write(len as i64);
        }
    }
}

pub(crate) fn check_room(output: &DLTensor, rank: usize) -> Result<()> {
    let room = output.ndim;
    ensure!(room >= rank as i32, OPLANE_ERROR_SHAPE, "ndim is {room}, expected room for {rank}");
    if rank == 0 { Ok(()) } else { check_pointer(output.shape, "shape") }
}
