//! Conservative tests of whether views share memory.

use core::ops::Range;

use smallvec::SmallVec;

use super::{Dims, Output, RawView, Spec, View};
use crate::error::{Result, ensure};

impl Spec {
    /// Refuses strides under which two indices might address one element.
    pub(crate) fn check_no_self_overlap(&self) -> Result<()> {
        if self.is_contiguous() {
            return Ok(());
        }
        let mut axes: Dims = (0..self.rank()).filter(|&axis| self.shape()[axis] > 1).collect();
        axes.sort_unstable_by_key(|&axis| self.strides()[axis].unsigned_abs());
        let mut covered = 1;
        for axis in axes {
            let stride = self.strides()[axis].unsigned_abs();
            ensure!(
                stride >= covered,
                Layout,
                "writable {self:?} may overlap itself on axis {axis}"
            );
            covered += stride * (self.shape()[axis] - 1);
        }
        Ok(())
    }
}

/// Checks that no output shares memory with an input or with another output.
///
/// Views made from slices cannot; this is for [raw ones](crate::ViewBase::from_raw_parts). The test
/// is conservative. It accepts views whose address ranges are apart, and views that interleave
/// regularly, such as two slices of one tensor along any axis.
///
/// # Errors
/// Names two views that may overlap.
pub fn check_disjoint(inputs: &[View<'_>], outputs: &[Output<'_>]) -> Result<()> {
    let (inputs, outputs) = (View::raw_slice(inputs), Output::raw_slice(outputs));
    let mut by_address: SmallVec<[_; 4]> =
        outputs.iter().enumerate().map(|(index, view)| (addresses(view), index)).collect();
    by_address.sort_unstable_by_key(|(range, _)| range.start);
    for (position, (range, index)) in by_address.iter().enumerate() {
        let output = &outputs[*index];
        for (other, input) in inputs.iter().enumerate() {
            let other_range = addresses(input);
            let apart = range.start.max(other_range.start) >= range.end.min(other_range.end);
            ensure!(
                apart || interleave(output, input),
                Layout,
                "output {index} overlaps input {other}"
            );
        }
        let later = by_address[position + 1..].iter();
        for (_, other) in later.take_while(|(next, _)| next.start < range.end) {
            let apart = outputs[*other].spec.is_empty() || interleave(output, &outputs[*other]);
            ensure!(apart, Layout, "output {index} overlaps output {other}");
        }
    }
    Ok(())
}

fn addresses(view: &RawView) -> Range<usize> {
    let (span, size) = (view.spec.span(), view.spec.dtype().size() as isize);
    let at = |offset: isize| view.ptr.addr().wrapping_add_signed(offset * size);
    at(span.start)..at(span.end)
}

/// Whether, modulo one of their strides, the two views keep to different addresses.
fn interleave(a: &RawView, b: &RawView) -> bool {
    let periods = steps(a).chain(steps(b)).map(|(_, stride)| stride);
    periods.filter(|&period| period > 0).any(|period| {
        let width = |view: &RawView| {
            let reach: usize = steps(view).map(|(steps, stride)| steps * (stride % period)).sum();
            reach + view.spec.dtype().size()
        };
        let [start_a, start_b] = [a, b].map(|view| addresses(view).start % period);
        let gap = (start_b + period - start_a) % period;
        width(a) <= gap && width(b) <= period - gap
    })
}

/// How often each axis steps, and by how many bytes.
fn steps(view: &RawView) -> impl Iterator<Item = (usize, usize)> {
    let lens = view.spec.shape().iter().enumerate().filter(|&(_, &len)| len > 1);
    lens.map(|(axis, len)| (len - 1, view.spec.byte_stride(axis).unsigned_abs()))
}
