//! The C interface, called in earnest but with the odd wild field. Every call must give a status
//! that is not a panic's, a failed run must write nothing, and a good one only its outputs.
#![no_main]

use std::ffi::{CStr, c_void};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use oplane_c::*;
use oplane_fuzz::Choices;

/// All tensors lie in one buffer of this many bytes, where they may overlap.
const ARENA: usize = 1 << 15;
static INITIAL: LazyLock<Vec<u8>> =
    LazyLock::new(|| (0..ARENA).map(|at| (at % 251) as u8).collect());
/// Every list has this many entries, so any count that the library accepts is honest.
const LIST: usize = 64;
const I64: DLDataType = DLDataType { code: 0, bits: 64, lanes: 1 };

/// Draws arguments, and owns the lists that they point to.
struct Caller<'a> {
    choices: Choices<'a>,
    lists: Vec<Vec<i64>>,
}

impl Caller<'_> {
    /// Nearly always `usual`.
    fn or_wild(&mut self, usual: i64) -> i64 {
        let wild = [0, -1, 2, 65, 1 << 24, 1 << 31, 1 << 61, i32::MIN.into(), i64::MIN, i64::MAX];
        if self.choices.one_in(64) { self.choices.pick(&wild) } else { usual }
    }

    fn small(&mut self, least: i64, most: i64) -> i64 {
        let usual = least + self.choices.below((most - least + 1) as usize) as i64;
        self.or_wild(usual)
    }

    fn list(&mut self, values: impl IntoIterator<Item = i64>) -> *mut i64 {
        let mut list: Vec<_> = values.into_iter().map(|value| self.or_wild(value)).collect();
        list.resize(LIST, 1);
        let first = list.as_mut_ptr();
        self.lists.push(list);
        if self.choices.one_in(64) { null_mut() } else { first }
    }

    fn optional_list(&mut self, count: usize, least: i64, most: i64) -> *const i64 {
        let values: Vec<_> = (0..count).map(|_| self.small(least, most)).collect();
        if self.choices.one_in(4) { null() } else { self.list(values) }
    }

    /// The true size, an older version's, or one that is refused before anything is read.
    fn struct_size<T>(&mut self) -> usize {
        let others = [0, 1, size_of::<T>() - size_of::<usize>(), usize::MAX];
        if self.choices.one_in(64) { self.choices.pick(&others) } else { size_of::<T>() }
    }

    fn dtype(&mut self) -> DLDataType {
        let known = [(2, 32), (2, 16), (2, 64), (4, 16), (1, 8), (0, 8), (0, 32), (0, 64), (6, 8)];
        let (code, bits): (i64, i64) = self.choices.pick(&known);
        let [code, bits, lanes] = [code, bits, 1].map(|usual| self.or_wild(usual));
        DLDataType { code: code as u8, bits: bits as u8, lanes: lanes as u16 }
    }

    fn tensor(&mut self, dtype: DLDataType, shape: &[i64]) -> DLTensor {
        DLTensor {
            data: null_mut(),
            device: DLDevice { device_type: self.or_wild(1) as i32, device_id: 0 },
            ndim: self.or_wild(shape.len() as i64) as i32,
            dtype,
            shape: self.list(shape.iter().copied()),
            strides: null_mut(),
            byte_offset: 0,
        }
    }

    /// Gives the tensor strides, and an address that is usually its own.
    fn place(&mut self, tensor: &mut DLTensor, arena: *mut c_void, slot: usize) {
        if self.choices.one_in(4) {
            tensor.strides = self.optional_list(4, -40, 40).cast_mut();
        }
        let slot = if self.choices.one_in(8) { self.choices.below(4) } else { slot };
        tensor.data = if self.choices.one_in(64) { null_mut() } else { arena };
        tensor.byte_offset = self.or_wild((2048 + slot * ARENA / 8) as i64) as u64;
    }

    fn operator(&mut self, rank: usize) -> Option<Operator> {
        let kind = self.choices.below(24);
        let pooled = rank.saturating_sub(2);
        let (mut op, mut inputs, mut outputs) = (null_mut(), 1, 1);
        let (count, axis) = (self.or_wild(rank as i64) as usize, self.small(-2, 2));
        let fill = self.choices.word(2);
        let number = self.choices.pick(&[0.5, 1.5, 0.0, -1.0, 1e300, f64::NAN]);
        // SAFETY: each list has `LIST` entries, and `fill` is as wide as any element.
        let status = unsafe {
            match kind {
                0 => {
                    let attrs = OplanePadAttrs {
                        struct_size: self.struct_size::<OplanePadAttrs>(),
                        count,
                        before: self.optional_list(rank, -1, 3),
                        after: self.optional_list(rank, -1, 3),
                        axes: self.list((0..rank as i64).rev()),
                        value: self.choices.pick(&[null(), (&raw const fill).cast()]),
                        value_dtype: self.dtype(),
                        mode: self.small(0, 4) as i32,
                    };
                    oplane_op_pad(&attrs, &mut op)
                }
                1 => {
                    inputs = self.choices.below(4);
                    let struct_size = self.struct_size::<OplaneConcatAttrs>();
                    oplane_op_concat(&OplaneConcatAttrs { struct_size, axis }, &mut op)
                }
                2 => {
                    outputs = self.choices.below(4);
                    let struct_size = self.struct_size::<OplaneSplitAttrs>();
                    let (count, sizes) = (outputs, self.optional_list(outputs, 0, 2));
                    oplane_op_split(&OplaneSplitAttrs { struct_size, axis, count, sizes }, &mut op)
                }
                3 => {
                    let axes = self.choices.permutation(rank).into_iter().map(|axis| axis as i64);
                    let perm = self.list(axes);
                    let struct_size = self.struct_size::<OplaneTransposeAttrs>();
                    oplane_op_transpose(&OplaneTransposeAttrs { struct_size, count, perm }, &mut op)
                }
                4 | 5 => {
                    let is_mean = i64::from(kind == 4);
                    let attrs = OplanePoolAttrs {
                        struct_size: self.struct_size::<OplanePoolAttrs>(),
                        count: self.or_wild(pooled as i64) as usize,
                        kernel: self.optional_list(pooled, 1, 3),
                        strides: self.optional_list(pooled, 1, 3),
                        dilations: self.optional_list(pooled, 1, 2),
                        before: self.optional_list(pooled, 0, 2),
                        after: self.optional_list(pooled, 0, 2),
                        auto_pad: self.small(0, 2) as i32,
                        ceil_mode: self.small(0, 1) as i32,
                        channels_last: self.small(0, 1) as i32,
                        count_include_pad: self.small(0, is_mean) as i32,
                        rounding: self.small(0, 3 * is_mean) as i32,
                        indices: self.small(0, 2 - 2 * is_mean) as i32,
                    };
                    outputs += usize::from(attrs.indices != 0);
                    [oplane_op_avg_pool, oplane_op_max_pool][kind - 4](&attrs, &mut op)
                }
                6 => oplane_op_cast(&mut op),
                11 | 12 => {
                    let is_mean = i64::from(kind == 11);
                    let attrs = OplaneAdaptivePoolAttrs {
                        struct_size: self.struct_size::<OplaneAdaptivePoolAttrs>(),
                        channels_last: self.small(0, 1) as i32,
                        rounding: self.small(0, 3 * is_mean) as i32,
                        indices: self.small(0, 2 - 2 * is_mean) as i32,
                        count: self.or_wild(pooled as i64) as usize,
                        sizes: self.optional_list(pooled, 1, 6),
                    };
                    outputs += usize::from(attrs.indices != 0);
                    let makers = [oplane_op_adaptive_avg_pool, oplane_op_adaptive_max_pool];
                    makers[kind - 11](&attrs, &mut op)
                }
                13..=15 => {
                    let count = self.choices.below(3);
                    let attrs = OplaneReduceAttrs {
                        struct_size: self.struct_size::<OplaneReduceAttrs>(),
                        count: self.or_wild(count as i64) as usize,
                        axes: self.optional_list(count, -2, 2),
                        keep_dims: self.small(0, 1) as i32,
                        rounding: self.small(0, 3 * i64::from(kind == 13)) as i32,
                    };
                    [oplane_op_reduce_mean, oplane_op_reduce_min, oplane_op_arg_max][kind - 13](
                        &attrs, &mut op,
                    )
                }
                16 | 17 => {
                    inputs = kind - 15;
                    let attrs = OplaneAxisAttrs {
                        struct_size: self.struct_size::<OplaneAxisAttrs>(),
                        axis,
                    };
                    [oplane_op_softmax, oplane_op_gather][kind - 16](&attrs, &mut op)
                }
                18..=20 => {
                    let is_grouped = i64::from(kind == 20);
                    let attrs = OplaneNormAttrs {
                        struct_size: self.struct_size::<OplaneNormAttrs>(),
                        count: self.or_wild(1 - is_grouped) as usize,
                        axes: if kind == 20 { null() } else { self.optional_list(1, -2, 2) },
                        groups: self.small(is_grouped, 2 * is_grouped) as usize,
                        epsilon: self.choices.pick(&[null(), &raw const number]),
                        has_weight: self.small(0, 1) as i32,
                        has_bias: self.small(0, 1) as i32,
                        channels_last: self.small(0, is_grouped),
                    };
                    inputs += usize::from(attrs.has_weight != 0) + usize::from(attrs.has_bias != 0);
                    [oplane_op_layer_norm, oplane_op_rms_norm, oplane_op_group_norm][kind - 18](
                        &attrs, &mut op,
                    )
                }
                21 => {
                    let (sizes, scales) = (self.optional_list(pooled, 1, 6), [number; LIST]);
                    let attrs = OplaneResizeAttrs {
                        struct_size: self.struct_size::<OplaneResizeAttrs>(),
                        count: self.or_wild(pooled as i64) as usize,
                        sizes,
                        scales: if sizes.is_null() { scales.as_ptr() } else { null() },
                        cubic_coefficient: self.choices.pick(&[null(), &raw const number]),
                        exclude_outside: null(),
                        mode: self.small(0, 5) as i32,
                        coordinates: self.small(0, 3) as i32,
                        antialias: self.small(0, 1) as i32,
                        channels_last: self.small(0, 1) as i32,
                    };
                    oplane_op_resize(&attrs, &mut op)
                }
                22 => oplane_op_leaky_relu(number, &mut op),
                23 => {
                    inputs = 3;
                    oplane_op_clip(&mut op)
                }
                _ => {
                    inputs = 2;
                    [oplane_op_add, oplane_op_sub, oplane_op_mul, oplane_op_div][kind - 7](&mut op)
                }
            }
        };
        assert_eq!(op.is_null(), status != OPLANE_OK);
        let family = match kind {
            5 | 12 => Family::MaxPool,
            15 => Family::ArgMax,
            17 => Family::Gather,
            7..=10 | 14 | 16 | 18..=20 | 22 | 23 => Family::SavesInputs,
            _ => Family::Linear,
        };
        succeeded(status).then_some(Operator { op, inputs, outputs, family })
    }

    /// The tensors of a pass, with the shapes that the operator infers.
    fn tensors(
        &mut self,
        operator: &Operator,
        rank: usize,
        pass: i32,
    ) -> Option<[Vec<DLTensor>; 2]> {
        let shape: Vec<_> =
            (0..rank).map(|_| self.choices.pick(&[2, 3, 1, 4, 5, 2, 3, 0])).collect();
        let dtype = self.dtype();
        let result = if self.choices.one_in(8) { self.dtype() } else { dtype };
        let mut xs: Vec<_> = (0..operator.inputs).map(|_| self.tensor(dtype, &shape)).collect();
        if operator.family == Family::Gather {
            xs[1] = self.tensor(I64, &shape[..rank.min(1)]);
        }
        let result = if operator.family == Family::ArgMax { I64 } else { result };
        let mut ys: Vec<_> = (0..operator.outputs).map(|_| self.tensor(result, &shape)).collect();
        // SAFETY: the operator is live, and each shape has room for any rank.
        let status = unsafe {
            oplane_op_infer_shapes(operator.op, xs.as_ptr(), xs.len(), ys.as_mut_ptr(), ys.len())
        };
        // Planning must refuse what inference did, so it is sometimes given the chance.
        (succeeded(status) || self.choices.one_in(2)).then_some(())?;
        if let (Family::MaxPool, [_, indices]) = (operator.family, &mut ys[..]) {
            indices.dtype = I64;
        }
        if pass == OPLANE_FORWARD {
            return Some([xs, ys]);
        }
        if operator.family == Family::MaxPool && self.choices.one_in(2) {
            ys = vec![ys[0], DLTensor { dtype: I64, ..ys[0] }];
        } else if operator.family != Family::Linear {
            ys.splice(1.., xs.iter().copied());
        }
        xs.truncate(if operator.family == Family::Gather { 1 } else { usize::MAX });
        let skipped = usize::from(pass != OPLANE_BACKWARD);
        Some([ys, xs.into_iter().skip(skipped).collect()])
    }

    /// Plans the pass as a graph's one step, beside views that nothing reads.
    fn plan_as_graph(
        &mut self,
        (operator, pass): (&Operator, i32),
        [inputs, outputs]: [&[DLTensor]; 2],
        options: &OplanePlanOptions,
        plan: &mut *mut OplanePlan,
    ) -> OplaneStatus {
        let (mut graph, mut unused) = (null_mut(), 0);
        let (mut xs, mut ys) = (vec![usize::MAX; inputs.len()], vec![usize::MAX; outputs.len()]);
        // SAFETY: the handles are live, and the arrays and lists are as long as they claim.
        unsafe {
            assert!(succeeded(oplane_graph_create(&mut graph)));
            let added =
                inputs.iter().zip(&mut xs).map(|(like, x)| oplane_graph_input(graph, like, x));
            let mut status = added.max().unwrap_or(OPLANE_OK);
            for view in [oplane_graph_reshape, oplane_graph_broadcast, oplane_graph_permute] {
                let (value, count) = (self.small(0, 3) as usize, self.small(0, 4) as usize);
                succeeded(view(graph, value, self.optional_list(4, 0, 4), count, &mut unused));
            }
            let [axis, start, end, step] = [-2, 0, 0, -3].map(|least| self.small(least, 3));
            succeeded(oplane_graph_slice(
                graph,
                unused,
                axis,
                start as usize,
                end as usize,
                step,
                &mut unused,
            ));
            let (like, count, cap) = (outputs.as_ptr(), ys.len(), self.or_wild(-1) as usize);
            if succeeded(status) {
                status = oplane_graph_apply(
                    graph,
                    operator.op,
                    pass,
                    xs.as_ptr(),
                    xs.len(),
                    like,
                    ys.as_mut_ptr(),
                    count,
                );
            }
            if succeeded(status) {
                status = oplane_graph_plan(graph, ys.as_ptr(), like, count, cap, options, plan);
            }
            oplane_graph_destroy(graph);
            status
        }
    }
}

struct Operator {
    op: *mut OplaneOp,
    inputs: usize,
    outputs: usize,
    family: Family,
}

/// Which tensors an operator's passes take.
#[derive(Clone, Copy, PartialEq)]
enum Family {
    Linear,
    SavesInputs,
    MaxPool,
    ArgMax,
    Gather,
}

impl Drop for Operator {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner.
        unsafe { oplane_op_destroy(self.op) }
    }
}

fn succeeded(status: OplaneStatus) -> bool {
    // SAFETY: the library returns a C string.
    let message = unsafe { CStr::from_ptr(oplane_last_error()) };
    assert!((OPLANE_OK..OPLANE_ERROR_INTERNAL).contains(&status), "{status}: {message:?}");
    assert!(status == OPLANE_OK || !message.is_empty());
    status == OPLANE_OK
}

/// The arena's bytes that a planned tensor covers, or `None` if it is too large or lies outside.
fn covered_bytes(tensor: &DLTensor) -> Option<Vec<usize>> {
    // SAFETY: planning accepted the rank and the shape, and each list has `LIST` entries.
    let entry = |list: *mut i64, axis| i128::from(unsafe { *list.add(axis) });
    let (axes, size) = (0..tensor.ndim as usize, i128::from(tensor.dtype.bits / 8));
    let len: i128 = axes.clone().map(|axis| entry(tensor.shape, axis)).product();
    (len <= ARENA as i128).then_some(())?;
    let mut bytes = Vec::new();
    for element in 0..len {
        let (mut rest, mut offset) = (element, 0);
        for axis in axes.clone().rev().filter(|_| !tensor.strides.is_null()) {
            offset += rest % entry(tensor.shape, axis) * entry(tensor.strides, axis);
            rest /= entry(tensor.shape, axis);
        }
        let offset = if tensor.strides.is_null() { element } else { offset };
        let first = usize::try_from(i128::from(tensor.byte_offset) + offset * size).ok()?;
        bytes.extend(first..first.checked_add(size as usize).filter(|&end| end <= ARENA)?);
    }
    Some(bytes)
}

/// # Safety
/// `work` must accept `closure`.
unsafe extern "C" fn backwards(_: *mut c_void, n: usize, work: OplaneWork, closure: *mut c_void) {
    // SAFETY: the caller's contract.
    (0..n).rev().for_each(|worker| unsafe { work.unwrap()(closure, worker) });
}

fn exercise(caller: &mut Caller<'_>) -> Option<()> {
    let rank = caller.choices.pick(&[3, 4, 2, 1, 0]);
    let operator = caller.operator(rank)?;
    let pass = caller.small(0, if operator.family == Family::SavesInputs { 3 } else { 1 }) as i32;
    let [mut inputs, mut outputs] = caller.tensors(&operator, rank, pass)?;
    let mut arena = INITIAL.clone();
    let base: *mut c_void = arena.as_mut_ptr().cast();
    for (slot, tensor) in inputs.iter_mut().chain(&mut outputs).enumerate() {
        caller.place(tensor, base, slot);
    }
    let options = OplanePlanOptions {
        struct_size: caller.struct_size::<OplanePlanOptions>(),
        backend: caller.choices.pick(&[null(), null(), c"cpu".as_ptr(), null(), c"\xff".as_ptr()]),
        threads: caller.small(1, 3) as usize,
        parallel_for: Some(backwards),
        pool: null_mut(),
    };
    let (xs, x_count, ys, y_count) =
        (inputs.as_ptr(), inputs.len(), outputs.as_ptr(), outputs.len());
    let mut plan = null_mut();
    let status = if caller.choices.one_in(3) {
        caller.plan_as_graph((&operator, pass), [&inputs, &outputs], &options, &mut plan)
    } else {
        // SAFETY: the operator is live, and the arrays and lists are as long as they claim.
        unsafe {
            oplane_plan_create(operator.op, pass, xs, x_count, ys, y_count, &options, &mut plan)
        }
    };
    let has_indices = matches!(operator.family, Family::MaxPool | Family::Gather)
        && inputs
            .last()
            .is_some_and(|last| (last.dtype.code, last.dtype.bits) == (I64.code, I64.bits));
    drop(operator);
    succeeded(status).then_some(())?;

    let cover =
        |tensors: &[DLTensor]| tensors.iter().map(covered_bytes).collect::<Option<Vec<_>>>();
    if let (Some(read), Some(written)) = (cover(&inputs), cover(&outputs)) {
        let mut before = INITIAL.clone();
        if has_indices {
            // The arena's own bytes would be refused every time.
            for element in read[read.len() - 1].chunks(8) {
                let index = if caller.choices.one_in(8) { caller.small(0, 7) } else { -1 };
                before[element[0]..][..8].copy_from_slice(&index.to_ne_bytes());
            }
            // SAFETY: both buffers have `ARENA` bytes, and they are apart.
            unsafe { base.copy_from_nonoverlapping(before.as_ptr().cast(), ARENA) };
        }
        // SAFETY: the plan is live.
        let (needed, useful) =
            unsafe { (oplane_plan_scratch_bytes(plan), oplane_plan_useful_scratch_bytes(plan)) };
        assert!(needed <= useful);
        let mut scratch = vec![0u8; caller.choices.between(needed, useful)];
        let options = OplaneRunOptions {
            struct_size: caller.struct_size::<OplaneRunOptions>(),
            scratch: scratch.as_mut_ptr().cast(),
            scratch_bytes: scratch.len(),
            flags: caller.small(0, (pass != OPLANE_FORWARD).into()) as u64,
        };
        // SAFETY: the plan is live, and every tensor with data lies inside the arena.
        if succeeded(unsafe { oplane_plan_run(plan, xs, x_count, ys, y_count, &options) }) {
            written.into_iter().flatten().for_each(|byte| arena[byte] = before[byte]);
        }
        assert!(arena == before, "a stray write");
    }
    // SAFETY: the plan is live, and is not used again.
    unsafe {
        assert!(!CStr::from_ptr(oplane_plan_describe(plan)).is_empty());
        oplane_plan_destroy(plan);
    }
    Some(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    exercise(&mut Caller { choices: Choices::new(bytes), lists: Vec::new() });
});
