//! Sending each window's gradient to its first maximum.

use core::ops::Range;

use super::argmax::{BATCH, BATCH_BYTES, Locator};
use super::{Pooling, WindowsOf, exact};
use crate::kernels::runs::plain_piece;
use crate::kernels::simd::{Lane, Op, Ty};
use crate::kernels::strided::{Boxes, Ranges, Strided, inner_box, volume};
use crate::kernels::{Buffer, Machine, PerAxis, Ptr};

/// The bytes of sums in one box of the input's gradient, and the most inner channels that it has.
const SUMS_BYTES: usize = 128 << 10;
const MOST_CHANNELS: usize = 64;

/// The most gradients that may be added one after another, within the accuracy promised.
const LONGEST_F32_CHAIN: usize = 128;
const LONGEST_F64_CHAIN: usize = 512;

/// The most boxes that should each locate a window, on average.
const MOST_BOXES_PER_WINDOW: f64 = 4.0;

impl Pooling<'_> {
    /// Adds `gradient`, which is indexed as the windows are, at each window's first maximum.
    ///
    /// Here the box is all of the source, and the output is the source's gradient. `reaching` tells
    /// which windows meet a range of it.
    ///
    /// # Safety
    /// All three tensors must be valid and of one float type, and the output be apart from the others.
    /// If it `adds`, the output must be initialised. If the machine streams, a fence must follow.
    pub unsafe fn send_to_maxima(
        &self,
        machine: Machine<'_>,
        gradient: &Strided,
        reaching: WindowsOf<'_>,
        adds: bool,
    ) {
        let (output, ranges) = (self.output.clone(), self.ranges);
        let backward = Pooling { output, source: gradient.clone(), ranges, windows: reaching };
        let chain =
            backward.geometries().fold(1usize, |chain, axis| chain.saturating_mul(axis.taps));
        let (order, work) = (self.order(), gradient.ty.working());
        let compensates =
            chain > if work == Ty::F32 { LONGEST_F32_CHAIN } else { LONGEST_F64_CHAIN };
        let sender = Sender { forward: self, backward, order: &order, compensates, adds };
        let extents = sender.extents();
        let needs_no_sums = chain == 1 || (work == gradient.ty && !compensates);
        // SAFETY: the caller's contract, and windows that overlap are scattered by one thread.
        unsafe {
            if needs_no_sums && sender.boxes_per_window(&extents) > MOST_BOXES_PER_WINDOW {
                let tasks = if chain == 1 { machine.tasks } else { 1 };
                sender.scatter(Machine { tasks, ..machine.cached() });
            } else {
                sender.gather(machine, &extents);
            }
        }
    }
}

/// # Safety of its methods
/// As [`Pooling::send_to_maxima`].
struct Sender<'a> {
    forward: &'a Pooling<'a>,
    /// From the windows' gradients to the source's.
    backward: Pooling<'a>,
    order: &'a [usize],
    compensates: bool,
    adds: bool,
}

impl Sender<'_> {
    fn is_pooled(&self, axis: usize) -> bool {
        self.forward.windows[axis].is_some()
    }

    /// The bytes that each sum takes.
    fn sum_bytes(&self) -> usize {
        self.backward.source.ty.working().size() * (1 + usize::from(self.compensates))
    }

    /// Boxes whose sums fit the buffer. Taking few of the inner channels leaves room for many rows, so
    /// that fewer windows are shared.
    fn extents(&self) -> PerAxis<usize> {
        let mut wanted = Ranges::from(self.forward.ranges);
        if let Some(&inner) = self.order.last().filter(|&&axis| !self.is_pooled(axis)) {
            wanted[inner].end = wanted[inner].end.min(MOST_CHANNELS);
        }
        inner_box(&wanted, self.order, SUMS_BYTES / self.sum_bytes())
    }

    fn boxes_per_window(&self, extents: &[usize]) -> f64 {
        let on_axis = |(axis, &extent): (usize, &usize)| {
            let geometry = self.backward.geometry(axis)?;
            let boxes = geometry.outputs.div_ceil(extent) as f64;
            Some(boxes * geometry.field_len(extent) as f64 / geometry.sources.max(1) as f64)
        };
        extents.iter().enumerate().filter_map(on_axis).product()
    }

    /// Locates each window once, and adds its gradient straight to the output.
    ///
    /// # Safety
    /// See the type. The machine must not stream, and have one task if windows overlap.
    unsafe fn scatter(&self, machine: Machine<'_>) {
        let Self {
            forward, backward: Pooling { output, source: gradient, ranges, .. }, order, ..
        } = self;
        let (windows, numbering) =
            (self.backward.field(ranges), Strided::dense(Ptr::NULL, Ty::U8, ranges, order).strides);
        let place = |mut number: isize| {
            order.iter().fold(output.ptr, |place, &axis| {
                let index = number / numbering[axis];
                number %= numbering[axis];
                place.step(index as usize, output.strides[axis])
            })
        };
        if !self.adds {
            // SAFETY: the caller's contract.
            unsafe { output.fill(machine, &plain_piece(ranges), 0) };
        }
        if volume(&windows) == 0 {
            return;
        }
        machine.share_box(&windows, &|machine, windows| {
            Locator::with(forward, machine, order, &numbering, &mut |locator| {
                // SAFETY: the caller's contract, and each number is that of a source.
                for_each_batch(windows, order, |windows| unsafe {
                    locator.for_each(windows, gradient, |term, number| {
                        exact::add(output.ty, place(number), term);
                    });
                });
            });
        });
    }

    /// Sums each box of the output on its own, from the windows that reach it, so that no scratch memory
    /// is needed and threads share nothing.
    ///
    /// # Safety
    /// See the type. The boxes must be those of [`Self::extents`].
    unsafe fn gather(&self, machine: Machine<'_>, extents: &[usize]) {
        let Self { forward: forward @ &Pooling { ranges, .. }, order, .. } = *self;
        // Numbered within its whole planes, a box is one range of numbers.
        let plane =
            |axis: usize| 0..if self.is_pooled(axis) { ranges[axis].end } else { extents[axis] };
        let planes: Ranges = (0..order.len()).map(plane).collect();
        let numbering = Strided::dense(Ptr::NULL, Ty::U8, &planes, order).strides;
        // The boxes of a plane follow one another, since they may share windows.
        let axes =
            |pooled| order.iter().copied().filter(move |&axis| self.is_pooled(axis) == pooled);
        let visiting: PerAxis<usize> = axes(false).chain(axes(true)).collect();
        let boxes = Boxes { whole: ranges, extents, order: &visiting };
        machine.share(boxes.len(), &|machine, share| {
            let (mut sums, mut staged) =
                (Buffer::<SUMS_BYTES>::UNINIT, Buffer::<BATCH_BYTES>::UNINIT);
            let buffers = [sums.ptr(), staged.ptr()];
            Locator::with(forward, machine, order, &numbering, &mut |locator| {
                for ranges in share.clone().map(|index| boxes.nth(index)) {
                    // SAFETY: the caller's contract, and the boxes do not overlap.
                    unsafe { self.gather_box(machine, locator, &numbering, &ranges, buffers) };
                }
            });
        });
    }

    /// # Safety
    /// See the type. The box must fit the first buffer, and a batch the second.
    unsafe fn gather_box(
        &self,
        machine: Machine<'_>,
        locator: &mut Locator<'_>,
        numbering: &[isize],
        ranges: &[Range<usize>],
        [buffer, staged]: [Ptr; 2],
    ) {
        let Self { backward: Pooling { output, source: gradient, .. }, order, .. } = self;
        // The sums are laid out by number, and a shorter box leaves gaps between them.
        let number = |index: fn(&Range<usize>) -> usize| {
            let steps = ranges.iter().zip(numbering);
            steps
                .map(|(range, step)| step.wrapping_mul(index(range) as isize))
                .fold(0, isize::wrapping_add)
        };
        let (first, len) =
            (number(|range| range.start), number(|range| range.len() - 1) as usize + 1);
        let (sums, work) = (Sums { ptr: buffer, first, len }, gradient.ty.working());
        let size = work.size() as isize;
        let strides = numbering.iter().map(|step| step.wrapping_mul(size)).collect();
        let totals = Strided { ptr: buffer.step(first as usize, -size), ty: work, strides };
        // SAFETY: the caller's contract.
        unsafe {
            buffer.cast::<u8>().write_bytes(0, len * self.sum_bytes());
            for_each_batch(&self.backward.field(ranges), order, |windows| {
                let converted =
                    (gradient.ty != work).then(|| Strided::dense(staged, work, windows, order));
                converted
                    .iter()
                    .for_each(|to| to.assign(machine.cached(), gradient, windows, false));
                let terms = converted.as_ref().unwrap_or(gradient);
                match (work, self.compensates) {
                    (Ty::F32, false) => sums.add::<f32, false>(locator, windows, terms),
                    (Ty::F32, true) => sums.add::<f32, true>(locator, windows, terms),
                    (_, false) => sums.add::<f64, false>(locator, windows, terms),
                    (_, true) => sums.add::<f64, true>(locator, windows, terms),
                }
            });
            output.assign(machine, &totals, ranges, self.adds);
        }
    }
}

fn for_each_batch(
    windows: &[Range<usize>],
    order: &[usize],
    mut visit: impl FnMut(&[Range<usize>]),
) {
    if volume(windows) > 0 {
        let batches = Boxes { whole: windows, extents: &inner_box(windows, order, BATCH), order };
        (0..batches.len()).for_each(|index| visit(&batches.nth(index)));
    }
}

/// The gradients of the sources that have the `len` numbers from `first`.
#[derive(Clone, Copy)]
struct Sums {
    ptr: Ptr,
    first: isize,
    len: usize,
}

impl Sums {
    /// Adds the terms whose maxima are here. If it `COMPENSATES`, what each sum has lost to rounding is
    /// kept after the sums, and made up for by the next term.
    ///
    /// # Safety
    /// The windows and their terms must be readable `T`s, and there be `len` sums, or twice that.
    unsafe fn add<T: Lane, const COMPENSATES: bool>(
        self,
        locator: &mut Locator<'_>,
        windows: &[Range<usize>],
        terms: &Strided,
    ) {
        let Self { ptr, first, len } = self;
        // SAFETY: the caller's contract, and the place is checked.
        unsafe {
            locator.for_each(windows, terms, move |term, number| {
                let place = number.wrapping_sub(first) as usize;
                if place >= len {
                    return;
                }
                let (sum, lost) = (ptr.element::<T>(place), ptr.element::<T>(len + place));
                let (before, mut term) = (sum.read::<T>(), term.read::<T>());
                if COMPENSATES {
                    term = T::apply(Op::Add, term, lost.read());
                    let added = T::apply(Op::Sub, T::apply(Op::Add, before, term), before);
                    let error = T::apply(Op::Sub, term, added);
                    lost.write(if error.to_f64().is_finite() { error } else { T::zeroed() });
                }
                sum.write(T::apply(Op::Add, before, term));
            });
        }
    }
}
