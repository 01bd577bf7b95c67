//! The steps that a box goes through, and the size of a box.

use core::ops::Range;

use smallvec::SmallVec;

use super::Resizing;
use super::lookup::RowShape;
use super::table::Pass;
use crate::kernels::DType;
use crate::kernels::loops::{PerAxis, Ranges, Strided, volume};
use crate::kernels::simd::{DetectedTier, Ptr, Tier, WIDEST};
use crate::kernels::window::entries;

/// Fewer contiguous elements inside an axis cost more than transposing it.
const LEAST_ROW: usize = 16;

/// What a box keeps of the axes that a transposition turns into rows, of a resized axis, and of the innermost one.
const LEAST_LANES: usize = 64;
const LEAST_RESIZED: usize = 32;
const LEAST_INNERMOST: usize = 64;

/// The longest row that a box takes whole, and how many of those it keeps on a resized axis.
const MOST_ROW_BYTES: usize = 32 << 10;
const LEAST_WHOLE_ROWS: usize = 8;

/// Each of the two buffers, unless a box of those sizes needs more. In L1, a box would cost more to set up than it saves.
pub const BUFFER_BYTES: usize = 96 << 10;

/// A larger box would leave threads too few to share.
const MOST_ELEMENTS: usize = 128 << 10;

/// With more taps, sixteen bits would lose a quarter of a byte's last place.
const MOST_FIXED_TAPS: usize = 20;

/// More, added one after another in `f32`, could break the bound for sums.
const MOST_SINGLE_TAPS: usize = 100;

/// A pass, or else a copy, and the tensor that it makes. The last step makes the output.
#[derive(Clone, Debug)]
pub struct Step {
    pub pass: Option<usize>,
    pub dtype: DType,
    /// The axes, from the outermost in.
    pub order: SmallVec<[usize; 5]>,
}

#[derive(Clone, Debug)]
pub struct Route {
    /// The type of the weights, or `u8` if there are none.
    pub lanes: DType,
    pub steps: SmallVec<[Step; 7]>,
    pub extents: PerAxis<usize>,
    pub buffer_bytes: usize,
    /// The pass that runs along the rows, if one does.
    pub along: Option<(usize, RowShape)>,
    /// A bit for that pass's axis, and for each inside it. No box cuts those.
    pub row_axes: u64,
}

impl Route {
    pub fn looks_up(&self, pass: usize) -> bool {
        self.along.is_some_and(|(own, _)| own == pass)
    }
}

/// Whether a tensor has these axes, from the outermost in, with no gaps.
#[inline(never)]
fn is_dense_on(tensor: &Strided, ranges: &[Range<usize>], axes: &[usize]) -> bool {
    let dense = Strided::dense(Ptr::NULL, tensor.dtype, ranges, axes);
    axes.iter().all(|&axis| tensor.strides[axis] == dense.strides[axis])
}

/// The innermost axis, and how many elements are contiguous from there until `axis` comes.
fn row_inside(tensor: &Strided, ranges: &[Range<usize>], axis: usize) -> (Option<usize>, usize) {
    let order = tensor.order();
    let (inner, mut len) = (order.iter().rev().copied().filter(|&own| ranges[own].len() > 1), 1);
    for own in inner.clone() {
        if own == axis || tensor.strides[own] != (len * tensor.dtype.size()) as isize {
            break;
        }
        len *= ranges[own].len();
    }
    (inner.clone().next().filter(|_| len > 1), len)
}

impl Resizing {
    fn lanes(&self, [target, source]: [DType; 2]) -> DType {
        let taps = self.passes.iter().map(|pass| pass.longest_field(1)).max().unwrap_or(1);
        match target {
            _ if self.passes.iter().all(Pass::only_picks) => DType::U8,
            DType::U8 if taps <= MOST_FIXED_TAPS && self.passes.iter().all(Pass::is_linear) => {
                DType::U16
            }
            DType::U8 => DType::F32,
            _ if [target, source].contains(&DType::F64) || taps > MOST_SINGLE_TAPS => DType::F64,
            _ => DType::F32,
        }
    }

    /// The shape of the rows and their axes, if a pass should look its taps up in `source`.
    fn rows(
        &self,
        pass: &Pass,
        (tier, lanes): (DetectedTier, DType),
        source: &Strided,
        ranges: &[Range<usize>],
    ) -> Option<(RowShape, PerAxis<usize>)> {
        tier.lookup_bytes()
            .and(entries::find_weigh_along(tier, (lanes, lanes, lanes)))
            .filter(|_| cfg!(target_endian = "little"))?;
        let is_resized = |axis: usize| self.passes.iter().any(|other| other.axis == axis);
        let inner = source.order().into_iter().skip_while(|&axis| axis != pass.axis);
        let axes: PerAxis<_> =
            inner.filter(|&axis| is_resized(axis) || ranges[axis].len() > 1).collect();
        let (channels, size) = (
            axes[1..].iter().map(|&axis| ranges[axis].len()).product::<usize>(),
            source.dtype.size(),
        );
        let (lanes_each, size) =
            if lanes == DType::U8 { (channels * size, 1) } else { (channels, size) };
        let shape = RowShape {
            channels: lanes_each,
            size,
            lanes,
            vector_bytes: tier.capped(Tier::Avx2).lanes(1),
        };
        let row = pass
            .targets
            .len()
            .max(ranges[pass.axis].len())
            .saturating_mul(lanes_each * lanes.size());
        let rows = volume(ranges) / ranges[pass.axis].len() / channels;
        let suits = !axes[1..].iter().any(|&axis| is_resized(axis))
            && row <= MOST_ROW_BYTES
            && is_dense_on(source, ranges, &axes);
        (suits && shape.pays(pass, rows, tier)).then_some((shape, axes))
    }

    /// Only the tensors' dtypes and strides are looked at.
    pub fn route(
        &self,
        tier: DetectedTier,
        target: &Strided,
        source: &Strided,
        adds: bool,
    ) -> Route {
        let lanes = self.lanes([target.dtype, source.dtype]);
        let mut route = Route {
            lanes,
            steps: SmallVec::new(),
            extents: self.ranges.iter().map(Range::len).collect(),
            buffer_bytes: 0,
            along: None,
            row_axes: 0,
        };
        let (mut ranges, mut now): (Ranges, _) = (self.ranges.clone(), source.clone());
        self.passes
            .iter()
            .for_each(|pass| ranges[pass.axis] = 0..pass.longest_field(pass.targets.len()));
        let (mut lane_axes, mut is_done) = (0u64, false);
        for (number, pass @ &Pass { axis, ref targets, .. }) in self.passes.iter().enumerate() {
            let least = LEAST_ROW.min(volume(&ranges) / ranges[axis].len());
            let is_read = lanes == DType::U8
                || now.dtype == lanes
                || (now.dtype == DType::U8 && lanes != DType::F64);
            let suits = |tensor: &Strided| row_inside(tensor, &ranges, axis).1 >= least;
            let dense = |order: &[usize]| {
                Strided::dense(Ptr::NULL, if is_read { now.dtype } else { lanes }, &ranges, order)
            };
            let read = if is_read { now.clone() } else { dense(&now.order()) };
            let is_short = row_inside(&read, &ranges, axis).1 < LEAST_ROW && route.along.is_none();
            let rows = is_short.then(|| self.rows(pass, (tier, lanes), &read, &ranges)).flatten();
            if !is_read || !(rows.is_some() || suits(&now)) {
                let order = [target.order(), now.order()]
                    .into_iter()
                    .skip(rows.is_some().into())
                    .find(|order| rows.is_some() || suits(&dense(order)))
                    .unwrap_or_else(|| {
                        // This is a plain transposition of a matrix.
                        let mut order = now.order();
                        let outer = order.iter().position(|&own| own == axis).unwrap_or(0);
                        lane_axes =
                            order[..outer].iter().fold(lane_axes, |axes, own| axes | 1 << own);
                        order.rotate_left(outer);
                        order
                    });
                now = dense(&order);
                route.steps.push(Step { pass: None, dtype: now.dtype, order: order[..].into() });
            }
            let (is_last, order, (innermost, _)) =
                (number + 1 == self.passes.len(), now.order(), row_inside(&now, &ranges, axis));
            let dtype = match lanes {
                DType::U8 => now.dtype,
                _ if is_last && target.dtype == DType::U8 => DType::U8,
                _ => lanes,
            };
            ranges[axis] = targets.clone();
            let (own, len) = row_inside(target, &ranges, axis);
            let fits = match &rows {
                Some((_, axes)) => is_dense_on(target, &ranges, axes),
                None => len >= least && (least == 1 || own == innermost),
            };
            is_done = is_last && !adds && dtype == target.dtype && fits;
            if let Some((shape, axes)) = rows {
                (route.along, route.row_axes) =
                    (Some((number, shape)), axes.iter().fold(0, |bits, axis| bits | 1 << axis));
            }
            route.steps.push(Step { pass: Some(number), dtype, order: order[..].into() });
            now = Strided::dense(Ptr::NULL, dtype, &ranges, &order);
        }
        if !is_done {
            route.steps.push(Step { pass: None, dtype: target.dtype, order: SmallVec::new() });
        }
        self.choose_extents(&mut route, &target.order(), lane_axes);
        route
    }

    /// Halves the outermost axis that can spare it, until the buffers are small.
    fn choose_extents(&self, route: &mut Route, order: &[usize], lane_axes: u64) {
        let product = |lens: &mut dyn Iterator<Item = usize>| lens.fold(1, usize::saturating_mul);
        let innermost = order.iter().copied().rfind(|&axis| self.ranges[axis].len() > 1);
        loop {
            let mut lens = route.extents.clone();
            self.passes
                .iter()
                .for_each(|pass| lens[pass.axis] = pass.longest_field(lens[pass.axis]));
            let sizes = route.steps[..route.steps.len() - 1].iter().map(|step| {
                step.pass.into_iter().for_each(|pass| {
                    lens[self.passes[pass].axis] = route.extents[self.passes[pass].axis]
                });
                product(&mut lens.iter().copied()).saturating_mul(step.dtype.size())
            });
            route.buffer_bytes = sizes.max().unwrap_or(0).saturating_add(WIDEST) / WIDEST * WIDEST;
            if route.buffer_bytes <= BUFFER_BYTES + WIDEST
                && product(&mut route.extents.iter().copied()) <= MOST_ELEMENTS
            {
                return;
            }
            let lanes = product(
                &mut (0..order.len())
                    .filter(|axis| lane_axes >> axis & 1 == 1)
                    .map(|axis| route.extents[axis]),
            );
            let can_spare = |&&axis: &&usize| {
                let is_resized = self.passes.iter().any(|pass| pass.axis == axis);
                let least = if route.row_axes >> axis & 1 == 1 {
                    usize::MAX
                } else if Some(axis) == innermost {
                    LEAST_INNERMOST
                } else if is_resized && route.along.is_some() {
                    LEAST_WHOLE_ROWS
                } else if is_resized {
                    LEAST_RESIZED
                } else {
                    1
                };
                route.extents[axis] > least && (lane_axes >> axis & 1 == 0 || lanes > LEAST_LANES)
            };
            let Some(&axis) = order.iter().find(can_spare) else { return };
            let half = route.extents[axis].div_ceil(2);
            route.extents[axis] = if half > 16 {
                half.next_multiple_of(if half > 32 { 32 } else { 16 })
            } else {
                half
            };
        }
    }
}
