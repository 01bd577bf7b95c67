//! A maximum's gradient: each window adds its own to the element that its key or its saved index names.
//!
//! The input's gradient is cut into slabs, each of which is a range of numbers. A slab takes what falls
//! inside it from all the windows that reach it, in row-major order, so neither slabs nor threads
//! change a sum.

use alloc::format;
use core::array::from_fn;
use core::ops::ControlFlow;

use half::{bf16, f16};
use smallvec::SmallVec;

use super::boxes::{Region, Runner, STACK_BYTES, Scratch, wanted_bytes};
use super::locate::{StrayIndex, check, search};
use super::plan::mover;
use super::problem::{Ending, Problem};
use super::program::{Base, Block, dense_strides};
use super::route::Route;
use super::sparse::Sparse;
use super::{Survey, Windows};
use crate::kernels::blocks::inner_extents;
use crate::kernels::simd::{Element, Float, Scalar, Ty, Vector, WIDEST};
use crate::kernels::strided::{Boxes, volume};
use crate::kernels::{Isa, Machine, Nest, Ptr};

/// The most gradients that are added to one element in turn, within the bound on a sum's error.
const LONGEST_CHAIN: i64 = 128;

/// A slab of this size stays in the cache from when it is cleared until its last window.
const SLAB_BYTES: usize = 64 << 10;

/// The saved indices that are translated at a time.
const TRANSLATED: usize = 1 << 10;

/// Where the sums are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sums {
    /// In the output, which has the type for them and its axes in order.
    InPlace,
    Buffered,
    /// The windows are so large that few elements get anything, and those may need compensated sums.
    Sparse,
}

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

impl<'a, const N: usize> Scatter<'a, N> {
    /// The sums may take `room` bytes.
    fn new(mut problem: Problem<'a, N>, room: usize) -> Self {
        let (reaching, output, pooled) =
            (problem.axes.map(Windows::transposed), problem.output, problem.pooled.clone());
        let (lens, size) = (reaching.map(|axis| axis.outputs), output.ty.working().size());
        let mut reach = 0;
        let is_in_order = (0..N).rev().filter(|&axis| lens[axis] > 1).all(|axis| {
            let follows = output.strides[axis] > reach;
            reach += output.strides[axis].max(0) * (lens[axis] - 1) as isize;
            follows
        });
        let most =
            |axes: &[Windows]| axes.iter().map(Windows::most_taps).fold(1, i64::saturating_mul);
        let sums = match most(&reaching) {
            ..=LONGEST_CHAIN if is_in_order && output.ty.size() == size => Sums::InPlace,
            // A buffer that holds only a part of a window would have it searched many times.
            ..=LONGEST_CHAIN if most(&problem.axes) <= LONGEST_CHAIN => Sums::Buffered,
            _ => Sums::Sparse,
        };
        // The windows across a cut are found on both sides of it, so a slab should be several of them deep.
        let deep = pooled.clone().find(|&axis| lens[axis] > 1).unwrap_or(pooled.start);
        let depth = usize::try_from(problem.axes[deep].span())
            .unwrap_or(usize::MAX)
            .saturating_mul(16)
            .min(lens[deep]);
        let plane = depth * lens[deep + 1..pooled.end].iter().product::<usize>();
        let channels: usize = lens[pooled.end..].iter().product();
        let (mut slab, mut capacity) = (lens, (plane * channels).max(SLAB_BYTES / size));
        if sums == Sums::Buffered {
            capacity = capacity.min(room / size);
            let most = (capacity / plane).max(WIDEST / size);
            slab[pooled.end..]
                .copy_from_slice(&inner_extents(lens[pooled.end..].iter().copied(), most));
        }
        let extents = inner_extents(slab.into_iter(), capacity);
        slab.copy_from_slice(&extents);
        let numbered = from_fn(|axis| if pooled.contains(&axis) { lens[axis] } else { slab[axis] });
        let numbering = match sums {
            Sums::InPlace => output.strides.map(|stride| stride / size as isize),
            Sums::Buffered | Sums::Sparse => dense_strides(numbered, 0, 1),
        };
        let sums_bytes = match sums {
            Sums::InPlace => 0,
            Sums::Buffered => slab.iter().product::<usize>() * size,
            Sums::Sparse => Sparse::bytes_for(slab.iter().product()).min(room),
        };
        let end = Block { strides: numbering, ..output }.distance(numbered.map(|len| len - 1));
        problem.find_maxima(numbering, end as usize + 1, Ending::Keys);
        Self {
            problem,
            reaching,
            sums,
            slab,
            sums_bytes: sums_bytes.next_multiple_of(WIDEST),
            numbering,
        }
    }

    /// The most windows that reach a slab.
    fn windows(&self) -> [usize; N] {
        from_fn(|axis| {
            let windows = &self.reaching[axis];
            let reach =
                (self.slab[axis] as f32 + (windows.span() - 1) as f32) * windows.pace() + 1.0;
            (reach as usize)
                .min(if self.problem.pooled.contains(&axis) {
                    windows.sources as usize
                } else {
                    self.slab[axis]
                })
                .max(1)
        })
    }

    fn number(&self, index: [usize; N]) -> isize {
        self.problem.numbers.distance(index)
    }

    /// Hands `add` the number, counted from the slab's first, and the gradient of each window that reaches it.
    ///
    /// # Safety
    /// The tensors must be valid, and without a runner `buffer` must hold [`TRANSLATED`] indices.
    unsafe fn visit(
        &self,
        isa: Isa,
        slab: Region<N>,
        runner: Option<&mut Runner<'_, N>>,
        buffer: Ptr,
        adder: &mut Adder<'_>,
    ) -> ControlFlow<()> {
        let (problem, fields) =
            (&self.problem, from_fn::<_, N, _>(|axis| self.reaching[axis].field(slab.range(axis))));
        let windows = Region::of(&fields.map(|field| field.start as usize..field.end as usize));
        let Some((gradient, given)) = problem.gradient.filter(|_| !windows.lens.contains(&0))
        else {
            return ControlFlow::Continue(());
        };
        let plain =
            from_fn(|axis| if problem.pooled.contains(&axis) { 0 } else { slab.corner[axis] });
        let (zero, first) =
            (Ptr::NULL.offset(-self.number(plain)), self.number(slab.corner) - self.number(plain));
        let mut send = |region: Region<N>, numbers: Ptr, strides: [isize; N], code: Code| {
            let mut nest = Nest::new();
            (0..N).for_each(|axis| {
                nest.push(region.lens[axis], [strides[axis], given.strides[axis]])
            });
            nest.merge();
            // SAFETY: the caller lends the gradient, and each number of the region is at `numbers`.
            unsafe {
                adder.add(
                    &nest,
                    [numbers, gradient.offset(given.distance(region.corner))],
                    given.ty,
                    code,
                )
            }
        };
        let first = first as u64;
        match (runner, problem.indices) {
            (Some(runner), _) => {
                runner.bases[Base::Numbers as usize] = zero;
                // SAFETY: a runner that keeps its keys writes no tensor.
                unsafe {
                    runner.run(windows, &mut |region, keys, block| {
                        send(
                            region,
                            keys,
                            block.strides,
                            if block.ty == Ty::I64 {
                                Code::Key(first)
                            } else {
                                Code::WideKey(first)
                            },
                        )
                    })
                }
            }
            (None, Some(indices)) if self.is_numbered_as_saved() => {
                let first = self.number(slab.corner) as u64;
                send(
                    windows,
                    indices.from(windows.corner).first.at(&problem.bases),
                    indices.strides,
                    Code::Index(first),
                )
            }
            (None, _) => {
                let cuts: SmallVec<[_; 6]> = inner_extents(windows.lens.into_iter(), TRANSLATED)
                    .into_iter()
                    .enumerate()
                    .collect();
                windows.cut(&cuts, &mut |region| {
                    // SAFETY: the caller lends the indices and the buffer, which the region fits.
                    unsafe { search(problem, isa, region, Some((buffer, self.numbering, zero))) };
                    send(region, buffer, dense_strides(region.lens, 0, 8), Code::Index(first))
                })
            }
        }
    }

    fn is_numbered_as_saved(&self) -> bool {
        let is_column_major =
            self.problem.pooling.numbering.as_ref().is_some_and(|saved| saved.is_column_major);
        let saved = self.problem.numbering(is_column_major);
        (0..N).all(|axis| self.reaching[axis].outputs == 1 || saved[axis] == self.numbering[axis])
    }

    /// # Safety
    /// The tensors must be valid, no other thread may use the slab, and `memory` must hold the sums
    /// and then [`TRANSLATED`] indices if there is no runner.
    unsafe fn run_slab(
        &self,
        isa: Isa,
        slab: Region<N>,
        mut runner: Option<&mut Runner<'_, N>>,
        memory: Ptr,
    ) {
        let (output, adds) = (self.problem.output, self.problem.adds);
        let (target, buffer) = (
            output.from(slab.corner).first.at(&self.problem.bases),
            memory.element::<u8>(self.sums_bytes),
        );
        let ty = output.ty.working();
        let (sums, first) = match self.sums {
            Sums::Buffered => (
                Block {
                    ty,
                    strides: self.numbering.map(|stride| stride * ty.size() as isize),
                    ..output
                },
                memory,
            ),
            Sums::InPlace | Sums::Sparse => (output, target),
        };
        let len = self.number(slab.lens.map(|len| len - 1)) as u64 + 1;
        // SAFETY: the slab is this thread's, and its numbers are the elements of `sums`.
        unsafe {
            if !adds {
                mover(isa, &sums, &Block { strides: [0; N], ..sums }, slab.lens)
                    .run([first, Ptr::new(&0u64)]);
            } else if self.sums == Sums::Buffered {
                mover(isa, &sums, &output, slab.lens).run([first, target]);
            }
            if self.sums != Sums::Sparse {
                _ = self.visit(
                    isa,
                    slab,
                    runner,
                    buffer,
                    &mut Adder { len, sums: Target::Dense(first) },
                );
                if self.sums == Sums::Buffered {
                    mover(isa, &output, &sums, slab.lens).run([target, first]);
                }
                return;
            }
            let mut table = Sparse::new(memory, self.sums_bytes);
            if self
                .visit(
                    isa,
                    slab,
                    runner.as_deref_mut(),
                    buffer,
                    &mut Adder { len, sums: Target::Sparse(&mut table) },
                )
                .is_break()
            {
                let halves = slab.halves().into_iter().flatten();
                return halves
                    .for_each(|half| self.run_slab(isa, half, runner.as_deref_mut(), memory));
            }
            table.drain(&mut |mut number, sum| {
                let index = from_fn(|axis| {
                    let pitch = self.numbering[axis] as u64;
                    let place = number / pitch;
                    number %= pitch;
                    place as usize
                });
                add_to_element(target.offset(output.distance(index)), output.ty, sum);
            });
        }
    }
}

/// # Safety
/// An initialised float of type `ty` must be writable at `to`.
unsafe fn add_to_element(to: Ptr, ty: Ty, term: f64) {
    // SAFETY: each arm reads and writes that one element.
    unsafe {
        match ty {
            Ty::F16 => to.write(f16::from_f64(to.read::<f16>().to_f64() + term)),
            Ty::BF16 => to.write(bf16::from_f64(to.read::<bf16>().to_f64() + term)),
            Ty::F32 => to.write((f64::from(to.read::<f32>()) + term) as f32),
            _ => to.write(to.read::<f64>() + term),
        }
    }
}

/// How a window names its element, and the number of the slab's first.
#[derive(Clone, Copy)]
enum Code {
    Key(u64),
    WideKey(u64),
    Index(u64),
}

enum Target<'a> {
    Dense(Ptr),
    Sparse(&'a mut Sparse),
}

/// Adds gradients to the sums of a slab of `len` numbers.
struct Adder<'a> {
    len: u64,
    sums: Target<'a>,
}

impl Adder<'_> {
    /// Breaks if the sums have no room.
    ///
    /// # Safety
    /// The nest must be valid for the codes and for the gradients, which have the type `ty`. Dense sums
    /// must have its working type, and be writable at each number that a code names in the slab.
    unsafe fn add(
        &mut self,
        nest: &Nest<2>,
        ptrs: [Ptr; 2],
        ty: Ty,
        code: Code,
    ) -> ControlFlow<()> {
        // SAFETY: the contracts are the same.
        unsafe {
            match ty {
                Ty::F16 => self.add_as::<f16, f32>(nest, ptrs, code),
                Ty::BF16 => self.add_as::<bf16, f32>(nest, ptrs, code),
                Ty::F32 => self.add_as::<f32, f32>(nest, ptrs, code),
                _ => self.add_as::<f64, f64>(nest, ptrs, code),
            }
        }
    }

    /// # Safety
    /// As [`Self::add`].
    unsafe fn add_as<T: Element, W: Float>(
        &mut self,
        nest: &Nest<2>,
        ptrs: [Ptr; 2],
        code: Code,
    ) -> ControlFlow<()> {
        // SAFETY: each closure reads one code, of the kind that the caller names.
        unsafe {
            match code {
                Code::Key(first) => self.add_each::<T, W>(nest, ptrs, move |key| {
                    (!first as u32).wrapping_sub(key.read::<i64>() as u32).into()
                }),
                Code::WideKey(first) => self.add_each::<T, W>(nest, ptrs, move |key| {
                    (!first).wrapping_sub(key.read::<i128>() as u64)
                }),
                Code::Index(first) => self.add_each::<T, W>(nest, ptrs, move |index| {
                    index.read::<u64>().wrapping_sub(first)
                }),
            }
        }
    }

    /// # Safety
    /// As [`Self::add`].
    #[inline(always)]
    unsafe fn add_each<T: Element, W: Float>(
        &mut self,
        nest: &Nest<2>,
        ptrs: [Ptr; 2],
        number: impl Fn(Ptr) -> u64 + Copy,
    ) -> ControlFlow<()> {
        // SAFETY: the address is that of a gradient.
        let (len, term) =
            (self.len, |from: Ptr| unsafe { Vector::<_, W>::load_as::<T>(Scalar, from) }.lane(0));
        match self.sums {
            Target::Dense(sums) => nest.for_each_element(ptrs, move |[code, gradient]| {
                let number = number(code);
                if number < len {
                    let sum = sums.element::<W>(number as usize);
                    // SAFETY: the number is one of the slab's.
                    unsafe { sum.write(sum.read::<W>() + term(gradient)) };
                }
            }),
            Target::Sparse(ref mut table) => {
                nest.for_each_element(ptrs, |[code, gradient]| {
                    if number(code) < len {
                        table.add(number(code), term(gradient).as_());
                    }
                });
                if table.has_overflowed() {
                    return ControlFlow::Break(());
                }
            }
        }
        ControlFlow::Continue(())
    }
}

/// # Safety
/// As [`pool`](super::boxes::pool).
pub unsafe fn send_to_maxima<const N: usize>(
    problem: Problem<'_, N>,
    machine: Machine<'_>,
    scratch: &Scratch<'_>,
) -> Result<(), StrayIndex> {
    let (isa, is_saved) = (machine.isa, problem.indices.is_some());
    if is_saved {
        // SAFETY: the caller lends the indices.
        unsafe { check(&problem, machine) }?;
    }
    let slot_bytes = scratch.slot_bytes(|| survey(problem.clone(), isa, false).scratch_bytes);
    let whole = Region::whole(problem.axes.map(|axis| axis.sources as usize));
    let (ranges, order): (_, [usize; N]) = (whole.ranges(), from_fn(|axis| axis));
    let extents = inner_extents(whole.lens.into_iter(), volume(&ranges).div_ceil(machine.tasks));
    let shares = Boxes { whole: &ranges, extents: &extents, order: &order };
    machine.share(shares.len(), &|_, share| {
        scratch.with_arena(slot_bytes, &mut |arena, bytes| {
            let scatter = Scatter::new(problem.clone(), bytes / 2);
            let (rest, room) =
                (arena.element::<u8>(scatter.sums_bytes), bytes - scatter.sums_bytes);
            let (merged, cuts): (_, SmallVec<[_; 6]>) =
                (scatter.problem.merged(), scatter.slab.into_iter().enumerate().collect());
            let route = Route::new(&merged, isa);
            // SAFETY: the caller lends the tensors, and the sums leave the rest of the arena alone.
            let mut runner =
                (!is_saved).then(|| unsafe { Runner::new(&route, scatter.windows(), rest, room) });
            for region in share.clone().map(|index| Region::of(&shares.nth(index))) {
                _ = region.cut(&cuts, &mut |slab| {
                    // SAFETY: each task has its own slabs, and half of the arena holds the translated indices.
                    unsafe { scatter.run_slab(isa, slab, runner.as_mut(), arena) };
                    ControlFlow::Continue(())
                });
            }
        });
    });
    Ok(())
}

pub fn survey<const N: usize>(problem: Problem<'_, N>, isa: Isa, describes: bool) -> Survey {
    let scatter = Scatter::new(problem, super::boxes::MOST_SCRATCH_BYTES / 2);
    let merged = scatter.problem.merged();
    let route = scatter.problem.indices.is_none().then(|| Route::new(&merged, isa));
    let keys =
        route.as_ref().map_or(STACK_BYTES / 2, |route| wanted_bytes(route, scatter.windows()));
    let sums = ["in place", "in a buffer", "in a sparse table"][scatter.sums as usize];
    let describe = || match &route {
        Some(route) => format!("{route}, summed {sums}"),
        None if scatter.is_numbered_as_saved() => format!("saved indices, summed {sums}"),
        None => format!("saved indices renumbered, summed {sums}"),
    };
    Survey::new(
        if scatter.sums_bytes == 0 { keys } else { 2 * keys.max(scatter.sums_bytes) },
        describes.then(describe),
    )
}
