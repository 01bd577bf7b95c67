//! Every variant with its buffers flush against pages that fault when touched.
//!
//! A failure here kills the process. `OPLANE_TEST_TRACE=1` shows the case that did it.

#![cfg(unix)]

use std::iter::repeat_with;
use std::ops::{Deref, DerefMut};

use libc::{MAP_ANON, MAP_PRIVATE, PROT_NONE, PROT_READ, PROT_WRITE};
use oplane::{AvgPool, Backward, Context, DType, Output, Plan, Result, RunOptions, Spec, View};

use crate::cases::{Allocate, Buffer, Case, Choices, Layout, Plannable, Random};
use crate::property::{distinct_forms, for_all, small};
use crate::support::{numbers, run, run_into, tiers};

fn page() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// # Safety
/// The pages must belong to a [`Guarded`], and no reference to them may be live while they are shut.
unsafe fn set_open(address: usize, bytes: usize, open: bool) {
    let access = if open { PROT_READ | PROT_WRITE } else { PROT_NONE };
    // SAFETY: the caller's contract.
    assert_eq!(unsafe { libc::mprotect(address as *mut _, bytes, access) }, 0);
}

/// Whole pages between two that are shut.
struct Guarded {
    address: usize,
    len: usize,
}

impl Guarded {
    fn new(bytes: usize) -> Self {
        let len = bytes.max(1).next_multiple_of(page());
        let (anywhere, flags) = (std::ptr::null_mut(), MAP_PRIVATE | MAP_ANON);
        // SAFETY: this maps new memory.
        let mapping = unsafe { libc::mmap(anywhere, len + 2 * page(), PROT_NONE, flags, -1, 0) };
        assert_ne!(mapping, libc::MAP_FAILED);
        let address = mapping as usize + page();
        // SAFETY: the pages are in the new mapping.
        unsafe { set_open(address, len, true) };
        Self { address, len }
    }
}

impl Deref for Guarded {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the pages are open, initialised and owned.
        unsafe { std::slice::from_raw_parts(self.address as *const u8, self.len) }
    }
}

impl DerefMut for Guarded {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.address as *mut u8, self.len) }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and nothing borrows it.
        unsafe { libc::munmap((self.address - page()) as *mut _, self.len + 2 * page()) };
    }
}

const AT_THE_START: Allocate = |span, _| (Box::new(Guarded::new(span)), 0);
const AT_THE_END: Allocate = |span, _| {
    let memory = Guarded::new(span);
    let start = memory.len - span;
    (Box::new(memory), start)
};

fn every_variant(allocate: Allocate) {
    for (variant, mode) in distinct_forms() {
        let generate = |choices: &mut Choices<'_>, size| {
            let mut case = Case::generate(choices, variant, mode, size);
            case.allocate = allocate;
            case
        };
        // The rows of the table share their loop, so each adds to the others' cases.
        let count = if variant.elementwise().is_some() { 2 } else { 4 };
        for_all((variant, mode, "guarded"), count, small(), generate, |case| {
            case.check_tiers(&case.input_buffers()).map(drop)
        });
    }
}

#[test]
fn nothing_before_a_buffer_is_touched() {
    every_variant(AT_THE_START);
}

#[test]
fn nothing_behind_a_buffer_is_touched() {
    every_variant(AT_THE_END);
}

/// Planes of under 16 bytes are transposed as if they had 16.
#[test]
fn the_last_of_many_tiny_planes_is_not_overrun() {
    let op = AvgPool::new([3]).strides([2]).pads([(1, 1)]);
    for dtype in [DType::U8, DType::F16, DType::F32] {
        for (len, planes) in (2..32 / dtype.size()).zip((150..).step_by(7)) {
            let shapes = [[1, planes, len], [1, planes, len.div_ceil(2)]];
            let guarded = |shape: &[usize]| {
                let mut random = Random(1);
                Buffer::holding(dtype, shape, repeat_with(|| 6 * (random.word() % 20)))
                    .moved(AT_THE_END)
            };
            let backward = Backward::new(op.clone());
            let calls = [(&op as &dyn Plannable, shapes), (&backward, [shapes[1], shapes[0]])];
            for (op, [from, to]) in calls.into_iter().take(1 + usize::from(dtype.is_float())) {
                let inputs = [guarded(&from)];
                let expected = numbers(&run(&Context::reference(), op, &inputs, &[to])[0]);
                for context in tiers() {
                    let mut outputs = [guarded(&to)];
                    run_into(&context, op, &inputs, &mut outputs, RunOptions::new()).unwrap();
                    let mut pairs = numbers(&outputs[0]).into_iter().zip(&expected);
                    assert!(
                        pairs.all(|(found, expected)| (found - expected).abs() < 1e-4),
                        "{op:?} of {dtype} {from:?}"
                    );
                }
            }
        }
    }
}

/// Puts each of the first few rows or planes on a page of its own, with an unused page in between.
fn spread_over_pages(layout: &mut Layout) {
    let (dtype, shape) = (layout.spec.dtype(), layout.spec.shape());
    let count = |axes: &[usize]| axes.iter().product::<usize>();
    let outer = (0..shape.len()).rfind(|&outer| count(&shape[..outer]) <= 24).unwrap_or(0);
    let fits = count(&shape[outer..]) * dtype.size() <= page();
    let stride = |axis: usize| match fits && axis < outer {
        true => count(&shape[axis + 1..outer]) * 2 * page() / dtype.size(),
        false => count(&shape[axis + 1..]),
    };
    let strides: Vec<_> = (0..shape.len()).map(|axis| stride(axis) as isize).collect();
    layout.spec = Spec::strided(dtype, shape, strides).unwrap();
}

/// Another thread may own the gaps of a view, so even reading them is a data race.
#[test]
fn the_gaps_between_rows_are_not_even_read() {
    for (variant, mode) in distinct_forms() {
        let generate = |choices: &mut Choices<'_>, size| {
            let allocate = choices.pick(&[AT_THE_END, AT_THE_START]);
            let mut case = Case::generate(choices, variant, mode, size);
            case.inputs.iter_mut().chain(&mut case.outputs).for_each(spread_over_pages);
            case.allocate = allocate;
            case
        };
        for_all((variant, mode, "gaps"), 2, 2..500usize, generate, |case| {
            let inputs = case.input_buffers();
            for context in tiers() {
                let plan = case.plan(&context).unwrap();
                let outputs =
                    case.call(&inputs, plan.scratch_bytes(), |inputs, outputs, options| {
                        run_with_gaps_shut(&plan, inputs, outputs, options)
                    });
                outputs.map_err(|error| error.to_string())?;
            }
            Ok(())
        });
    }
}

/// The views must be over [`Guarded`] buffers.
fn run_with_gaps_shut(
    plan: &Plan,
    inputs: &[View<'_>],
    outputs: &mut [Output<'_>],
    options: RunOptions<'_>,
) -> Result<()> {
    let read = inputs.iter().map(|view| (view.as_ptr(), view.spec()));
    let views = read.chain(outputs.iter().map(|view| (view.as_ptr(), view.spec())));
    let gaps: Vec<_> = views.flat_map(|(first, spec)| gap_pages(first, spec)).collect();
    // SAFETY: the pages are inside the views' buffers, and hold none of their elements.
    let set = |open| gaps.iter().for_each(|&gap| unsafe { set_open(gap, page(), open) });
    set(false);
    let result = plan.run_with(inputs, outputs, options);
    set(true);
    result
}

/// The pages between the rows of a view that was spread over pages.
fn gap_pages(first: *const u8, spec: Spec) -> impl Iterator<Item = usize> {
    let span = if spec.is_contiguous() { 0 } else { Layout { spec, misalignment: 0 }.span() };
    let first_page = first.addr() / page() * page();
    (first_page + page()..first_page + span).step_by(2 * page()).filter(move |_| span > page())
}
