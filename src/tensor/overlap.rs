//! Conservative tests of whether views share memory.

use core::ops::Range;

use smallvec::SmallVec;

use super::{Output, RawView, Spec, View};
use crate::error::{Result, ensure};
use crate::memory::try_small_vec;

impl Spec {
    /// Refuses strides under which two indices might address one element.
    pub(crate) fn check_no_self_overlap(&self) -> Result<()> {
        if self.is_contiguous() {
            return Ok(());
        }
        let mut covered = 1;
        for &axis in self.order().iter().rev() {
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
/// Names two views that may overlap. Many outputs need a little memory, which may be lacking.
pub fn check_disjoint(inputs: &[View<'_>], outputs: &[Output<'_>]) -> Result<()> {
    let (inputs, outputs) = (View::raw_slice(inputs), Output::raw_slice(outputs));
    let mut spans: SmallVec<[Span; 4]> = try_small_vec(outputs.len())?;
    for (index, output) in outputs.iter().enumerate().filter(|(_, output)| !output.spec.is_empty())
    {
        let range = addresses(output);
        for (other, input) in inputs.iter().enumerate() {
            let other_range = addresses(input);
            let apart = range.start.max(other_range.start) >= range.end.min(other_range.end);
            ensure!(
                apart || interleave(output, input),
                Layout,
                "output {index} overlaps input {other}"
            );
        }
        spans.push(Span { index, range });
    }
    check_groups(outputs, &mut spans, usize::MAX)
}

/// The addresses of an output, maybe modulo some stride.
struct Span {
    index: usize,
    range: Range<usize>,
}

/// Outputs whose spans are apart need no test. Of those that meet, slices of one tensor come apart modulo one
/// of its strides, so each stride below `period` is tried in turn before they are tested in pairs.
fn check_groups(outputs: &[RawView], mut spans: &mut [Span], period: usize) -> Result<()> {
    spans.sort_unstable_by_key(|span| span.range.start);
    while spans.len() > 1 {
        let mut end = spans[0].range.end;
        let meets = |span: &&Span| {
            let meets = span.range.start < end;
            end = end.max(span.range.end);
            meets
        };
        let len = spans.iter().take_while(meets).count();
        let group;
        (group, spans) = spans.split_at_mut(len);
        let views = || group.iter().map(|span| &outputs[span.index]);
        let strides = views().flat_map(steps).map(|(_, stride)| stride);
        match strides.filter(|stride| (1..=period / 2).contains(stride)).max().filter(|_| len > 2) {
            Some(period) => {
                let origin = views().map(|view| addresses(view).start).min().unwrap_or(0);
                for span in group.iter_mut() {
                    let start = (addresses(&outputs[span.index]).start - origin) % period;
                    let end = start + width(&outputs[span.index], period);
                    span.range = if end <= period { start..end } else { 0..period };
                }
                check_groups(outputs, group, period)?;
            }
            None => check_pairs(outputs, group)?,
        }
    }
    Ok(())
}

fn check_pairs(outputs: &[RawView], spans: &mut [Span]) -> Result<()> {
    spans.iter_mut().for_each(|span| span.range = addresses(&outputs[span.index]));
    spans.sort_unstable_by_key(|span| span.range.start);
    for (place, &Span { index, ref range }) in spans.iter().enumerate() {
        for other in spans[place + 1..].iter().take_while(|next| next.range.start < range.end) {
            let apart = interleave(&outputs[index], &outputs[other.index]);
            ensure!(apart, Layout, "output {index} overlaps output {}", other.index);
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
        let [start_a, start_b] = [a, b].map(|view| addresses(view).start % period);
        let gap = (start_b + period - start_a) % period;
        width(a, period) <= gap && width(b, period) <= period - gap
    })
}

/// How far a view's bytes reach from its lowest, modulo `period`.
fn width(view: &RawView, period: usize) -> usize {
    let reach: usize = steps(view).map(|(steps, stride)| steps * (stride % period)).sum();
    reach + view.spec.dtype().size()
}

/// How often each axis steps, and by how many bytes.
fn steps(view: &RawView) -> impl Iterator<Item = (usize, usize)> {
    let lens = view.spec.shape().iter().enumerate().filter(|&(_, &len)| len > 1);
    lens.map(|(axis, len)| (len - 1, view.spec.byte_stride(axis).unsigned_abs()))
}
