//! Making and inspecting plans.

use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::OnceLock;

use oplane::{Context, Plan};

use crate::dlpack::{DLTensor, convert_each};
use crate::foreign::{Growable, array, borrow, check_pointer, create, destroy};
use crate::op::{OplaneOp, OplanePass};
use crate::parallel::{HostExecutor, OplaneParallelFor};
use crate::status::{OplaneStatus, Result, c_string, ensure, guard};

/// One pass of an operator, or a graph, validated for fixed dtypes, shapes and strides and bound to a kernel. It
/// is immutable, and many threads may run it at once.
pub struct OplanePlan {
    pub(crate) plan: Plan,
    description: OnceLock<CString>,
}

impl OplanePlan {
    pub(crate) fn new(plan: Plan) -> Self {
        Self { plan, description: OnceLock::new() }
    }
}

/// The options of `oplane_plan_create` and `oplane_graph_plan`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct OplanePlanOptions {
    /// `sizeof(OplanePlanOptions)`.
    pub struct_size: usize,
    /// Null or "cpu" for the SIMD kernels; "reference" for the slow scalar ones, to test against.
    pub backend: *const c_char,
    /// How many threads `parallel_for` has, the calling one included. Above 1 it must be given.
    pub threads: usize,
    /// Spreads large runs over the host's threads. Null runs everything on the calling thread.
    pub parallel_for: OplaneParallelFor,
    /// Passed to `parallel_for`. It must be valid whenever the plan runs.
    pub pool: *mut c_void,
}

// SAFETY: integers, pointers and an optional function, with the size first and no padding last.
unsafe impl Growable for OplanePlanOptions {}

impl OplanePlanOptions {
    /// # Safety
    /// The fields must hold what their comments say.
    pub(crate) unsafe fn to_context(self) -> Result<Context> {
        let Self { backend, threads, parallel_for, pool, .. } = self;
        let mut builder = Context::builder().strict(true);
        if !backend.is_null() {
            // SAFETY: the caller's contract.
            builder = builder.backend(&unsafe { CStr::from_ptr(backend) }.to_string_lossy());
        }
        if parallel_for.is_some() {
            ensure!(threads > 0, OPLANE_ERROR_ARGUMENT, "parallel_for is given, but threads is 0");
            // SAFETY: the caller's contract.
            builder = builder.executor(unsafe { HostExecutor::new(threads, parallel_for, pool) });
        } else {
            let serial = threads <= 1;
            ensure!(
                serial,
                OPLANE_ERROR_ARGUMENT,
                "threads is {threads}, but parallel_for is null"
            );
        }
        Ok(builder.build())
    }
}

/// Plans one pass of `op` for tensors with these dtypes, shapes and strides. Their data is not
/// looked at and may be null. Null `options` stands for the defaults.
///
/// # Safety
/// `op` must be live, each array must have its count of tensors, each shape and non-null strides
/// `ndim` entries, `options` must hold what its comments say, and `result` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_plan_create(
    op: *const OplaneOp,
    pass: OplanePass,
    inputs: *const DLTensor,
    input_count: usize,
    outputs: *const DLTensor,
    output_count: usize,
    options: *const OplanePlanOptions,
    result: *mut *mut OplanePlan,
) -> OplaneStatus {
    // SAFETY: the caller's contract.
    unsafe {
        create(result, || {
            let op = borrow(op, "op")?;
            let context = Growable::read_or_default(options, "options")?.to_context()?;
            let spec = |tensor: &DLTensor| tensor.spec();
            let inputs = convert_each(array(inputs, input_count, "inputs")?, "input", spec)?;
            let outputs = convert_each(array(outputs, output_count, "outputs")?, "output", spec)?;
            let plan = op.plan(pass, &context, &inputs, &outputs)?;
            Ok(OplanePlan::new(plan))
        })
    }
}

/// Frees a plan. Null is ignored.
///
/// # Safety
/// `plan` must not be running, nor be used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_plan_destroy(plan: *mut OplanePlan) {
    // SAFETY: the caller's contract.
    unsafe { destroy(plan) }
}

/// How many bytes of scratch memory a run must lend. It is 0 for most plans, and for null.
///
/// # Safety
/// `plan` must be live.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_plan_scratch_bytes(plan: *const OplanePlan) -> usize {
    // SAFETY: the caller's contract.
    unsafe { borrow(plan, "plan") }.map_or(0, |handle| handle.plan.scratch_bytes())
}

/// How many bytes of scratch memory a run can put to use: at least `oplane_plan_scratch_bytes`, and 0
/// for null. Lending them makes pooling with long windows faster, and changes no result.
///
/// # Safety
/// `plan` must be live.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_plan_useful_scratch_bytes(plan: *const OplanePlan) -> usize {
    // SAFETY: a live plan is readable, and null is refused.
    unsafe { borrow(plan, "plan") }.map_or(0, |handle| handle.plan.useful_scratch_bytes())
}

/// Sets `*elements` to the headroom that the output needs over an input, for a scheduler that shares
/// buffers: for Pad what it adds, 0 for an operator that runs in place, and otherwise the whole input.
///
/// # Safety
/// `plan` must be live, and `elements` writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_plan_protected(
    plan: *const OplanePlan,
    input: usize,
    elements: *mut usize,
) -> OplaneStatus {
    guard(|| {
        // SAFETY: a live plan is readable, and null is refused.
        let protected = unsafe { borrow(plan, "plan") }?.plan.accounting().protected(input)?;
        // SAFETY: the caller lends it, and null is refused.
        check_pointer(elements, "elements").map(|()| unsafe { elements.write(protected) })
    })
}

/// Non-zero if a run may be given the very same tensor as this input and this output. Any such
/// pairs may be used together. It is 0 for null.
///
/// # Safety
/// `plan` must be live.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_plan_may_overwrite(
    plan: *const OplanePlan,
    input: usize,
    output: usize,
) -> i32 {
    // SAFETY: a live plan is readable, and null is refused.
    unsafe { borrow(plan, "plan") }
        .is_ok_and(|handle| handle.plan.may_overwrite(input, output))
        .into()
}

/// One line for people that tells the kernel, the dtype pair and the instruction set. The text lives
/// as long as the plan. It is "" for null.
///
/// # Safety
/// `plan` must be live.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_plan_describe(plan: *const OplanePlan) -> *const c_char {
    let mut text = c"".as_ptr();
    guard(|| {
        // SAFETY: the caller's contract.
        let OplanePlan { plan, description } = unsafe { borrow(plan, "plan") }?;
        text = description.get_or_init(|| c_string(&plan.to_string())).as_ptr();
        Ok(())
    });
    text
}
