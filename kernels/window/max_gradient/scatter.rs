//! A maximum's gradient: each window adds its own to the element that its key or its saved index names.
//!
//! The input's gradient is cut into slabs: ranges of numbers, or any boxes if the sums are sparse. A slab takes what falls
//! inside it from all the windows that reach it, in row-major order, so neither slabs nor threads
//! change a sum.

use alloc::format;
use core::array::from_fn;
use core::mem::replace;
use core::ops::ControlFlow;

use half::{bf16, f16};

use super::adder::{Adder, Code, Dense};
use super::saved::{StrayIndex, check, search};
use super::slabs::{Sums, choose_slab, choose_sums, usual_sums_bytes};
use super::sparse::Sparse;
use crate::kernels::loops::{Boxes, Machine, Nest, Prepared, inner_extents, volume};
use crate::kernels::simd::{DetectedTier, Ptr, WIDEST};
use crate::kernels::window::block::{Base, Block, dense_strides};
use crate::kernels::window::lane_type::LaneType;
use crate::kernels::window::plan::copy_loop;
use crate::kernels::window::problem::{Ending, Problem};
use crate::kernels::window::region::{Region, elements};
use crate::kernels::window::route::Route;
use crate::kernels::window::run::scratch::{Arena, MOST_SCRATCH_BYTES, Scratch};
use crate::kernels::window::run::{Runner, wanted_bytes};
use crate::kernels::window::{Survey, Windows};

/// The saved indices that are translated at a time.
const TRANSLATED: usize = 1 << 10;

struct Scatter<'a, const N: usize> {
    problem: Problem<'a, N>,
    /// The windows that reach each element.
    reaching: [Windows; N],
    sums: Sums,
    /// The size of a slab, and the bytes that its sums take.
    slab: [usize; N],
    sums_bytes: usize,
    /// What each axis counts for in a number. Plain axes count from the slab's corner.
    numbering: [isize; N],
}

impl<const N: usize> Problem<'_, N> {
    #[inline(never)]
    fn sums(&self) -> Sums {
        choose_sums(
            [&self.axes, &self.axes.map(Windows::transposed)],
            &self.pooled,
            self.output.ty,
            &self.output.strides,
            self.adds,
        )
    }
}

impl<'a, const N: usize> Scatter<'a, N> {
    /// For a region of the lengths `largest`. The sums may take `room` bytes.
    fn new(problem: &Problem<'a, N>, largest: &[usize; N], room: usize) -> Self {
        let (reaching, output, pooled) =
            (problem.axes.map(Windows::transposed), problem.output, problem.pooled.clone());
        let (lens, size) = (reaching.map(|axis| axis.outputs), output.ty.working().size());
        let sums = problem.sums();
        let slab = choose_slab(&problem.axes, &pooled, size, sums, largest, room);
        let slab = from_fn(|axis| slab[axis]);
        let numbered = from_fn(|axis| if pooled.contains(&axis) { lens[axis] } else { slab[axis] });
        let numbering = match sums {
            Sums::InPlace | Sums::Once => {
                output.strides.map(|stride| stride / output.ty.size() as isize)
            }
            Sums::Buffered | Sums::Sparse => dense_strides(numbered, 0, 1),
        };
        let end = Block { strides: numbering, ..output }.distance(numbered.map(|len| len - 1));
        let mut scatter =
            Self { problem: problem.clone(), reaching, sums, slab, sums_bytes: 0, numbering };
        let terms = if sums == Sums::Once { output.ty } else { output.ty.working() };
        scatter.problem.find_maxima(numbering, end as usize + 1, Ending::Keys(terms));
        let bytes = match sums {
            Sums::InPlace | Sums::Once => 0,
            Sums::Buffered => elements(&slab) * size,
            Sums::Sparse => {
                Sparse::bytes_for(scatter.numbers_in(&slab), elements(&scatter.windows())).min(room)
            }
        };
        scatter.sums_bytes = bytes.next_multiple_of(WIDEST);
        scatter
    }

    /// The most windows that reach a slab.
    #[inline(never)]
    fn windows(&self) -> [usize; N] {
        from_fn(|axis| self.reaching[axis].most_sources(self.slab[axis]))
    }

    fn number(&self, index: [usize; N]) -> isize {
        self.problem.numbers.distance(index)
    }

    /// Where a slab starts, as its numbers count.
    fn numbered_corner(&self, slab: &Region<N>) -> [usize; N] {
        from_fn(|axis| if self.problem.pooled.contains(&axis) { slab.corner[axis] } else { 0 })
    }

    /// Hands `add` the number, counted from the slab's first, and the gradient of each window that reaches it.
    ///
    /// # Safety
    /// The tensors must be valid, and without a runner `buffer` must hold [`TRANSLATED`] indices.
    unsafe fn visit(
        &self,
        tier: DetectedTier,
        slab: Region<N>,
        runner: Option<&mut Runner<'_, N>>,
        buffer: Ptr,
        adder: &mut Adder<'_, '_>,
    ) -> ControlFlow<()> {
        let (problem, fields) =
            (&self.problem, from_fn::<_, N, _>(|axis| self.reaching[axis].field(slab.range(axis))));
        let windows = Region::of(&fields.map(|field| field.start as usize..field.end as usize));
        let Some(given) = problem.gradient.filter(|_| !windows.lens.contains(&0)) else {
            return ControlFlow::Continue(());
        };
        let first = self.number(self.numbered_corner(&slab));
        let zero = Ptr::NULL.offset(first - self.number(slab.corner));
        let mut send =
            |lens: &[usize; N], ptrs: [Ptr; 2], [codes, terms]: [&Block<N>; 2], code: Code| {
                // Neighbouring windows often name one element, and then each sum waits for the last.
                let (mut nest, long) = (Nest::new(), (0..N).filter(|&axis| lens[axis] > 1));
                let finest = long.min_by_key(|&axis| codes.strides[axis].unsigned_abs());
                let inner = finest.filter(|axis| !problem.pooled.contains(axis));
                for axis in (0..N).filter(|&axis| Some(axis) != inner).chain(inner) {
                    nest.push_merging(lens[axis], [codes.strides[axis], terms.strides[axis]]);
                }
                // SAFETY: the blocks have a code and a gradient for each window of a box of these lengths.
                unsafe { adder.add(&nest, ptrs, terms.ty, code) }
            };
        let (first, at) = (first as u64, |block: Block<N>, region: &Region<N>| {
            block.from(region.corner).first.at(&problem.bases)
        });
        match (runner, problem.indices) {
            (Some(runner), _) => {
                runner.bases[Base::Numbers as usize] = zero;
                // SAFETY: a runner that keeps its keys writes only its arena.
                unsafe {
                    runner.run(windows, &mut |region, bases, [keys, terms]| {
                        let low_word =
                            if cfg!(target_endian = "big") { keys.ty.size() - 8 } else { 0 };
                        let ptrs =
                            [keys.first.at(bases).element::<u8>(low_word), terms.first.at(bases)];
                        send(&region.lens, ptrs, [keys, terms], Code::key(keys.ty.size(), first))
                    })
                }
            }
            (None, Some(indices)) if self.is_numbered_as_saved() => {
                let code = Code::index(self.number(slab.corner) as u64);
                send(
                    &windows.lens,
                    [at(indices, &windows), at(given, &windows)],
                    [&indices, &given],
                    code,
                )
            }
            (None, _) => {
                let mut parts = windows.ranges_of(TRANSLATED);
                while let Some(&region) = parts.next() {
                    // SAFETY: the caller lends the indices and the buffer, which the region fits.
                    unsafe { search(problem, tier, region, Some((buffer, self.numbering, zero))) };
                    let indices = Block { strides: dense_strides(region.lens, 0, 8), ..given };
                    send(
                        &region.lens,
                        [buffer, at(given, &region)],
                        [&indices, &given],
                        Code::index(first),
                    )?;
                }
                ControlFlow::Continue(())
            }
        }
    }

    fn is_numbered_as_saved(&self) -> bool {
        let saved = self.problem.numbering(self.problem.is_column_major());
        (0..N).all(|axis| self.reaching[axis].outputs == 1 || saved[axis] == self.numbering[axis])
    }

    /// The numbers from a slab's first to its last.
    #[inline(never)]
    fn numbers_in(&self, lens: &[usize; N]) -> usize {
        self.number(lens.map(|len| len - 1)) as usize + 1
    }

    /// # Safety
    /// The tensors must be valid. The slab must be this thread's, no larger than `self.slab`, and for dense
    /// sums have every element whose number is between its first and its last. `memory` must hold the sums, and
    /// `buffer` [`TRANSLATED`] indices if there is no runner.
    unsafe fn run_slab(
        &self,
        tier: DetectedTier,
        slab: Region<N>,
        mut runner: Option<&mut Runner<'_, N>>,
        [memory, buffer]: [Ptr; 2],
    ) {
        let Problem { output, adds, .. } = self.problem;
        let (target, ty) =
            (output.from(slab.corner).first.at(&self.problem.bases), output.ty.working());
        let strides = self.numbering.map(|stride| stride.wrapping_mul(ty.size() as isize));
        let (sums, first) = if self.sums == Sums::Buffered {
            (Block { ty, strides, ..output }, memory)
        } else {
            (output, target)
        };
        let len = self.numbers_in(&slab.lens);
        // SAFETY: the slab is this thread's, and so are its parts. Dense sums have an element for each of its numbers.
        unsafe {
            if self.sums == Sums::Sparse {
                // Halving an inner axis would leave the numbers of the neighbours in the table.
                _ = slab.visit_fitting(&mut |part| {
                    let table =
                        self.sum_sparsely(tier, *part, runner.as_deref_mut(), [memory, buffer])?;
                    self.write_sparse(tier, part, table);
                    Some(ControlFlow::Continue(()))
                });
                return;
            }
            let has_gaps = len > elements(&slab.lens);
            let dense = &mut Dense::new(
                first,
                sums.ty.size(),
                len,
                elements(&self.windows()),
                adds || has_gaps,
            );
            if !adds && has_gaps {
                sums.fill(tier, first, slab.lens, 0);
            } else if adds && self.sums == Sums::Buffered {
                copy_loop(tier, &sums, &output, slab.lens).run([first, target]);
            }
            let mut adder =
                if self.sums == Sums::Once { Adder::Once(dense) } else { Adder::Dense(dense) };
            _ = self.visit(tier, slab, runner, buffer, &mut adder);
            dense.clear_to(len);
            if self.sums == Sums::Buffered {
                copy_loop(tier, &output, &sums, slab.lens).run([target, first]);
            }
        }
    }

    /// `None` if the table has no room, which it has for one element. It leaves the sums in the table.
    ///
    /// # Safety
    /// As [`Self::run_slab`], and `memory` must be the table's alone while it lives.
    unsafe fn sum_sparsely<'m>(
        &self,
        tier: DetectedTier,
        slab: Region<N>,
        mut runner: Option<&mut Runner<'_, N>>,
        [memory, buffer]: [Ptr; 2],
    ) -> Option<Sparse<'m>> {
        let len = self.numbers_in(&slab.lens);
        let mut bytes = usual_sums_bytes(&self.problem.axes, self.sums_bytes);
        loop {
            // SAFETY: the contracts are the same, and the bytes are at least a cache line.
            unsafe {
                let mut table = Sparse::new(memory, bytes, len);
                let adder = &mut Adder::Sparse(&mut table);
                if self.visit(tier, slab, runner.as_deref_mut(), buffer, adder).is_continue() {
                    return Some(table);
                }
            }
            (replace(&mut bytes, self.sums_bytes) < self.sums_bytes).then_some(())?;
        }
    }

    /// # Safety
    /// The slab of the output must be this thread's, and apart from the table.
    #[inline(never)]
    unsafe fn write_sparse(&self, tier: DetectedTier, slab: &Region<N>, table: Sparse<'_>) {
        let (output, corner) = (self.problem.output, self.numbered_corner(slab));
        let target = output.from(slab.corner).first.at(&self.problem.bases);
        if !self.problem.adds {
            // SAFETY: the caller lends the slab.
            unsafe { output.fill(tier, target, slab.lens, 0) };
        }
        table.drain(&mut |number, sum| {
            let mut number = number + self.number(corner) as u64;
            let index: [usize; N] = from_fn(|axis| {
                let pitch = self.numbering[axis] as u64;
                let place = number / pitch;
                number %= pitch;
                (place as usize).wrapping_sub(corner[axis])
            });
            // Numbers between the slab's first and its last may be those of its neighbours.
            if (0..N).all(|axis| index[axis] < slab.lens[axis]) {
                // SAFETY: the element is in the slab, which has been cleared unless it is added to.
                unsafe { add_to_element(target.offset(output.distance(index)), output.ty, sum) };
            }
        });
    }
}

/// # Safety
/// An initialised float of type `ty` must be writable at `to`.
unsafe fn add_to_element(to: Ptr, ty: LaneType, term: f64) {
    // SAFETY: each arm reads and writes that one element.
    unsafe {
        match ty {
            LaneType::F16 => to.write(f16::from_f64(to.read::<f16>().to_f64() + term)),
            LaneType::BF16 => to.write(bf16::from_f64(to.read::<bf16>().to_f64() + term)),
            LaneType::F32 => to.write((f64::from(to.read::<f32>()) + term) as f32),
            _ => to.write(to.read::<f64>() + term),
        }
    }
}

/// # Safety
/// As [`pool`](crate::kernels::window::run::pool).
#[inline(never)]
pub unsafe fn send_to_maxima<const N: usize>(
    problem: &mut Problem<'_, N>,
    machine: Machine<'_>,
    scratch: &Scratch<'_>,
) -> Result<(), StrayIndex> {
    let (tier, is_saved) = (machine.tier, problem.indices.is_some());
    if is_saved {
        // SAFETY: the caller lends the indices.
        unsafe { check(problem, machine) }?;
    }
    if problem.axes.iter().any(|axis| axis.sources == 0) {
        return Ok(());
    }
    let sums = problem.sums();
    let needs_room =
        sums == Sums::Buffered || (sums == Sums::Sparse && problem.pooling.has_long_windows());
    let borrows = needs_room && problem.may_lend();
    let wants = borrows || scratch.is_lent();
    let wanted = if wants { survey(problem, tier, false).scratch_bytes } else { 0 };
    problem.merge_planes();
    let problem = &*problem;
    let whole = Region::whole(problem.sources());
    let (ranges, order): (_, [usize; N]) = (whole.ranges(), from_fn(|axis| axis));
    let extents = inner_extents(&whole.lens, volume(&ranges).div_ceil(machine.tasks));
    let shares = Boxes { whole: &ranges, extents: &extents, order: &order };
    machine.share(shares.len(), &|machine, share| {
        // SAFETY: the caller lends the tensors, and each task has its own regions, which are ranges of elements. Its arena is its
        // alone, and so is a loan, which is a part of such a region with no results yet.
        scratch.with_arena(wanted, &mut |arena| unsafe {
            'regions: for mut rest in share.clone().map(|index| Region::of(&shares.nth(index))) {
                while borrows
                    && wanted > arena.bytes + WIDEST
                    && let Some(own) = problem.memory_of(&rest, arena.bytes)
                {
                    if sums == Sums::Sparse
                        && send_in_region(problem, machine, &rest, arena, Some(own))
                    {
                        continue 'regions;
                    }
                    let Some((region, loan)) =
                        problem.borrow(&mut rest, arena.bytes, sums != Sums::Sparse)
                    else {
                        break;
                    };
                    send_in_region(problem, machine, &region, loan, None);
                }
                send_in_region(problem, machine, &rest, arena, None);
            }
        });
    });
    Ok(())
}

/// Writes a region of the input's gradient, and returns whether it has.
///
/// The windows that reach a thin region are many more than it has room for. So if it is given its `own` memory, it searches
/// them there. It then gives up unless the arena holds all its sums.
///
/// # Safety
/// The tensors must be valid. The region and the arena must be this thread's, and apart, and no arena be smaller than the least
/// stack. Unless the sums are sparse, the region must be a range of the elements. `own` must be a part of the region's memory, and
/// only for sparse sums that are not added to the output.
#[inline(never)]
unsafe fn send_in_region<const N: usize>(
    problem: &Problem<'_, N>,
    machine: Machine<'_>,
    region: &Region<N>,
    arena: Arena,
    own: Option<Arena>,
) -> bool {
    let tier = machine.tier;
    let scatter = Scatter::new(
        problem,
        &region.lens,
        if own.is_some() { arena.bytes } else { arena.bytes / 2 },
    );
    if own.is_some() && scatter.slab != region.lens {
        return false;
    }
    let rest = own.unwrap_or_else(|| arena.after(scatter.sums_bytes));
    let (mut merged, memory) = (scatter.problem.clone(), [arena.first, rest.first]);
    merged.merge_global_axes();
    let route = problem
        .indices
        .is_none()
        .then(|| Route::new(&merged, tier, &scatter.windows(), rest.bytes));
    // SAFETY: the caller lends the tensors, and the sums leave the rest alone.
    let mut runner = route
        .as_ref()
        .map(|route| unsafe { Runner::new(&merged, route, machine, scatter.windows(), rest) });
    if own.is_some() {
        // SAFETY: the region is one slab, and its own memory holds the translated indices.
        let table = unsafe { scatter.sum_sparsely(tier, *region, runner.as_mut(), memory) };
        drop(runner);
        // SAFETY: nothing works in the region's memory any more.
        return table.map(|table| unsafe { scatter.write_sparse(tier, region, table) }).is_some();
    }
    // A slab of whole boxes needs no second program for the rest.
    let boxes = runner.as_ref().map_or([1; N], |runner| runner.fit.extents);
    let mut slabs = region.parts(from_fn(|axis| match scatter.slab[axis] {
        len if axis < merged.pooled.start && len < region.lens[axis] => len - len % boxes[axis],
        len => len,
    }));
    while let Some(&slab) = slabs.next() {
        // SAFETY: the slab is a part of the region, and half of the arena holds the translated indices.
        unsafe { scatter.run_slab(tier, slab, runner.as_mut(), memory) };
    }
    true
}

pub fn survey<const N: usize>(
    problem: &mut Problem<'_, N>,
    tier: DetectedTier,
    describes: bool,
) -> Survey {
    if problem.axes.iter().any(|axis| axis.sources == 0) {
        return Survey::new(problem, 0, None);
    }
    problem.merge_planes();
    let scatter = Scatter::new(problem, &problem.sources(), MOST_SCRATCH_BYTES / 2);
    let mut merged = scatter.problem.clone();
    merged.merge_global_axes();
    let route = scatter
        .problem
        .indices
        .is_none()
        .then(|| Route::new(&merged, tier, &scatter.windows(), MOST_SCRATCH_BYTES));
    let keys =
        route.as_ref().map_or(8 * TRANSLATED, |_| wanted_bytes(&merged, tier, scatter.windows()));
    let sums = ["in place", "in place", "in a buffer", "in a sparse table"][scatter.sums as usize];
    let describe = || match &route {
        Some(route) => format!("{route}, summed {sums}"),
        None if scatter.is_numbered_as_saved() => format!("saved indices, summed {sums}"),
        None => format!("saved indices renumbered, summed {sums}"),
    };
    Survey::new(
        &merged,
        if scatter.sums_bytes == 0 { keys } else { 2 * keys.max(scatter.sums_bytes) },
        describes.then(describe),
    )
}
