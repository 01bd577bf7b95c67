//! Running a plan on the caller's memory.

use std::{ffi::c_void, slice};

use oplane::{DType, Output, Plan, RunOptions, Spec, View, ViewMut, check_disjoint};

use crate::dlpack::{DLTensor, convert_each};
use crate::foreign::{Few, Growable, array, borrow, check_count, check_pointer};
use crate::plan::OplanePlan;
use crate::status::{Failure, OplaneStatus, Result, ensure, guard};

/// The options of `oplane_plan_run`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct OplaneRunOptions {
    /// `sizeof(OplaneRunOptions)`.
    pub struct_size: usize,
    /// Memory for this run alone, with any alignment and contents.
    pub scratch: *mut c_void,
    /// The size of `scratch`: at least `oplane_plan_scratch_bytes`. No more than
    /// `oplane_plan_useful_scratch_bytes` of it is touched.
    pub scratch_bytes: usize,
    /// `OPLANE_RUN_` constants, joined with `|`.
    pub flags: u64,
}

/// Makes a backward pass add to its outputs, where the default overwrites every element.
pub const OPLANE_RUN_ACCUMULATE: u64 = 1;

// SAFETY: integers and a pointer, with the size first and no padding last.
unsafe impl Growable for OplaneRunOptions {}

/// Computes the outputs. The tensors must have the planned dtypes, shapes and strides. No output may
/// overlap another tensor, except that it may be exactly an input if `oplane_plan_may_overwrite` says
/// so, as it does of elementwise operators, softmax and the norms. Null `options` stands for the defaults.
///
/// # Safety
/// `plan` must be live, each array must have its count of tensors, and each tensor must describe
/// memory that exists. During the run nothing else may write to it, nor read the outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_plan_run(
    plan: *const OplanePlan,
    inputs: *const DLTensor,
    input_count: usize,
    outputs: *const DLTensor,
    output_count: usize,
    options: *const OplaneRunOptions,
) -> OplaneStatus {
    // SAFETY: the caller's contract.
    guard(|| unsafe {
        let plan = &borrow(plan, "plan")?.plan;
        check_count(input_count, plan.inputs().len(), "inputs")?;
        check_count(output_count, plan.outputs().len(), "outputs")?;
        let inputs = array(inputs, input_count, "inputs")?;
        let outputs = array(outputs, output_count, "outputs")?;
        run(plan, inputs, outputs, Growable::read_or_default(options, "options")?)
    })
}

/// # Safety
/// As [`oplane_plan_run`], and the counts must be the plan's.
unsafe fn run(
    plan: &Plan,
    inputs: &[DLTensor],
    outputs: &[DLTensor],
    lent: OplaneRunOptions,
) -> Result<()> {
    let (flags, accumulate) = (lent.flags, lent.flags & OPLANE_RUN_ACCUMULATE != 0);
    ensure!(flags & !OPLANE_RUN_ACCUMULATE == 0, OPLANE_ERROR_ARGUMENT, "unknown flags {flags:#x}");
    // SAFETY: the memory exists, and no view is read or written before overlaps are ruled out.
    let mut views: Few<View<'_>> = convert_each(inputs, "input", |input| unsafe { input.view() })?;
    let mut pairs = Few::<(usize, usize)>::new();
    for (output, tensor) in outputs.iter().enumerate() {
        let first =
            tensor.first().map_err(|failure| failure.within(format_args!("output {output}")))?;
        let is_it = |&input: &usize| {
            views[input].as_ptr() == first.cast_const()
                && plan.may_overwrite(input, output)
                && views[input].spec() == plan.inputs()[input]
        };
        if let Some(input) = (0..views.len()).find(is_it)
            && let Err(place) = pairs.binary_search_by_key(&input, |pair| pair.0)
        {
            pairs.insert(place, (input, output));
        }
    }
    // SAFETY: as for the inputs.
    let mut targets: Few<Output<'_>> = convert_each(outputs, "output", |output| unsafe {
        if accumulate { output.view().map(|view: ViewMut<'_>| view.into()) } else { output.view() }
    })?;
    for &(input, output) in pairs.iter().rev() {
        views.remove(input);
        // SAFETY: as for the inputs, of which it is one, and so holds values.
        targets[output] = unsafe { outputs[output].view() }.map(|view: ViewMut<'_>| view.into())?;
    }
    check_disjoint(&views, &targets).map_err(|error| match pairs.is_empty() {
        true => error.into(),
        false => Failure::new(
            crate::OPLANE_ERROR_LAYOUT,
            "an output that is written in place overlaps another input",
        ),
    })?;
    let options = RunOptions::new().accumulate(accumulate).in_place_pairs(&pairs);
    let mut lend = |most: usize| match lent.scratch_bytes.min(most) {
        0 => Ok(Default::default()),
        // SAFETY: the caller lends at least `bytes`, and only one borrow of them succeeds.
        bytes => unsafe { scratch(lent.scratch.cast(), bytes, &views, &mut targets) },
    };
    // Memory that the run can do without never fails it. The plan reports a shortfall.
    let scratch = lend(plan.useful_scratch_bytes()).or_else(|_| lend(plan.scratch_bytes()))?;
    Ok(plan.run_with(&views, &mut targets, options.scratch(scratch))?)
}

/// Borrows the scratch memory, once it is known to be apart from every tensor.
///
/// # Safety
/// `first` must be null, or the first of `bytes` that only this run uses for `'a`.
unsafe fn scratch<'a>(
    first: *mut u8,
    bytes: usize,
    inputs: &[View<'a>],
    outputs: &mut Few<Output<'a>>,
) -> Result<&'a mut [u8]> {
    check_pointer(first, "scratch")?;
    outputs
        .try_reserve_exact(1)
        .map_err(|_| Failure::memory("cannot allocate a list of the outputs"))?;
    // SAFETY: the view is only compared.
    outputs.push(unsafe { Output::from_raw_parts(first, Spec::new(DType::U8, [bytes])?) }?);
    let apart = check_disjoint(inputs, outputs).is_ok();
    outputs.pop();
    ensure!(apart, OPLANE_ERROR_LAYOUT, "the scratch memory overlaps a tensor");
    // SAFETY: the caller's contract, and no view reaches these bytes. C has only the built-in kernels, which write
    // scratch memory before they read it.
    Ok(unsafe { slice::from_raw_parts_mut(first, bytes) })
}

#[cfg(test)]
mod tests {
    use std::ptr::null_mut;

    use oplane::backend::{Call, Kernel, Key, Registry};
    use oplane::{Cast, Context};

    use super::*;
    use crate::{DLDataType, DLDevice, OPLANE_OK};
    use crate::{OPLANE_ERROR_ARGUMENT, OPLANE_ERROR_LAYOUT, OPLANE_ERROR_MEMORY};

    /// Which built-in plans need scratch memory may change, so this stands in for them.
    struct FillsScratch;

    impl Kernel for FillsScratch {
        fn run(&self, call: &mut Call<'_>) -> oplane::Result<()> {
            call.take_scratch().fill(7);
            Ok(())
        }

        fn scratch_bytes(&self) -> usize {
            2
        }

        fn useful_scratch_bytes(&self) -> usize {
            3
        }
    }

    #[test]
    fn scratch_must_be_enough_and_apart_from_the_tensors() {
        let mut registry = Registry::new();
        registry.register("test", Key::new::<Cast>(), |_, _| Ok(FillsScratch));
        let context = Context::builder().registry(registry).backend("test").build();
        let scalar = [Spec::new(DType::U8, []).unwrap()];
        let plan = context.plan(&Cast, &scalar, &scalar).unwrap();
        let mut memory = [0u8; 9];
        let data: *mut c_void = memory.as_mut_ptr().cast();
        let tensor = |byte_offset| DLTensor {
            data,
            device: DLDevice { device_type: 1, device_id: 0 },
            ndim: 0,
            dtype: DLDataType { code: 1, bits: 8, lanes: 1 },
            shape: null_mut(),
            strides: null_mut(),
            byte_offset,
        };
        let lend = |scratch, scratch_bytes| {
            let options = OplaneRunOptions { scratch, scratch_bytes, ..Growable::zeroed() };
            // SAFETY: the tensors, and any scratch, lie inside `memory`.
            guard(|| unsafe { run(&plan, &[tensor(0)], &[tensor(3)], options) })
        };
        assert_eq!(lend(null_mut(), 0), OPLANE_ERROR_MEMORY);
        assert_eq!(lend(null_mut(), 2), OPLANE_ERROR_ARGUMENT);
        assert_eq!(lend(data.wrapping_byte_add(4), 1), OPLANE_ERROR_MEMORY);
        assert_eq!(lend(data, 2), OPLANE_ERROR_LAYOUT);
        assert_eq!(lend(data.wrapping_byte_add(2), 2), OPLANE_ERROR_LAYOUT);
        // The third byte is the output's, so only the two that are needed are used.
        assert_eq!(lend(data.wrapping_byte_add(1), 3), OPLANE_OK);
        assert_eq!(lend(data.wrapping_byte_add(5), 4), OPLANE_OK);
        assert_eq!(memory, [0, 7, 7, 0, 0, 7, 7, 7, 0]);
    }
}
