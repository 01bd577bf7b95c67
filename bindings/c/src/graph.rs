//! Graphs as opaque handles.

use oplane::{Graph, Scalar, Spec, Value};

use crate::dlpack::{DLDataType, DLTensor, convert_each};
use crate::foreign::{
    Few, Growable, array, borrow, check_count, check_pointer, create, destroy, integer, with_room,
};
use crate::op::{OplaneOp, OplanePass, check_room, set_shape};
use crate::plan::{OplanePlan, OplanePlanOptions};
use crate::status::{OplaneStatus, Result, ensure, guard};

/// Steps that feed one another, to be planned as one. Only one thread may use it at a time. A call
/// that fails leaves it usable.
pub struct OplaneGraph(Graph);

/// An input, a constant or a result in a graph, or a view of one.
pub type OplaneValue = usize;

/// Stores the value that `make` adds to a graph.
///
/// # Safety
/// `graph` must be null or live, and `result` null or writable.
unsafe fn add(
    graph: *mut OplaneGraph,
    result: *mut OplaneValue,
    make: &dyn Fn(&Graph) -> Result<Value<'_>>,
) -> OplaneStatus {
    guard(|| {
        check_pointer(result, "result")?;
        // SAFETY: a live graph is readable, and null is refused.
        let value = make(&unsafe { borrow(graph, "graph") }?.0)?;
        value.spec()?;
        // SAFETY: the caller lends it, and it is not null.
        unsafe { result.write(value.id()) };
        Ok(())
    })
}

/// # Safety
/// `first` must be null or have `count` entries.
unsafe fn list<T: TryFrom<i64>>(first: *const i64, count: usize, name: &str) -> Result<Few<T>> {
    ensure!(
        count <= oplane::MAX_RANK,
        OPLANE_ERROR_ARGUMENT,
        "{name} has {count} entries, expected at most 64"
    );
    // SAFETY: the caller lends the entries, and null is refused.
    unsafe { array(first, count, name) }?.iter().map(|&entry| integer(entry, name)).collect()
}

/// Makes an empty graph.
///
/// # Safety
/// `result` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_graph_create(result: *mut *mut OplaneGraph) -> OplaneStatus {
    // SAFETY: `result` is writable, and nothing else is foreign.
    unsafe { create(result, || Ok(OplaneGraph(Graph::new()))) }
}

/// Frees a graph. Its plans stay valid. Null is ignored.
///
/// # Safety
/// `graph` must not be used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_graph_destroy(graph: *mut OplaneGraph) {
    // SAFETY: it came from `oplane_graph_create`, and is not used again.
    unsafe { destroy(graph) }
}

/// Adds an input with the dtype, shape and strides of `like`, whose data is not looked at. A plan has
/// the inputs in the order that they were added.
///
/// # Safety
/// `graph` must be live, `like` be as for `oplane_plan_create`, and `result` be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_graph_input(
    graph: *mut OplaneGraph,
    like: *const DLTensor,
    result: *mut OplaneValue,
) -> OplaneStatus {
    // SAFETY: the graph and the tensor are readable, and `result` is writable.
    unsafe { add(graph, result, &|graph| Ok(graph.input(borrow(like, "like")?.spec()?))) }
}

/// Adds a constant with no axes. `value` is rounded to a float dtype, and must be exact in any other.
///
/// # Safety
/// `graph` must be live, and `result` writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_graph_scalar(
    graph: *mut OplaneGraph,
    dtype: DLDataType,
    value: f64,
    result: *mut OplaneValue,
) -> OplaneStatus {
    // SAFETY: the graph is readable, and `result` is writable.
    unsafe {
        add(graph, result, &|graph| Ok(graph.scalar(Scalar::from(value).cast(dtype.to_dtype()?)?)))
    }
}

/// Adds one pass of `op` as a step, and sets each of its `results`. `outputs` has their dtypes and
/// shapes, as for `oplane_plan_create`. It may be null for a forward step with one result, whose dtype
/// is that of its data, or else the one that the operator must give.
///
/// # Safety
/// `graph` and `op` must be live, and each array that is not null must have its count of entries.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_graph_apply(
    graph: *mut OplaneGraph,
    op: *const OplaneOp,
    pass: OplanePass,
    inputs: *const OplaneValue,
    input_count: usize,
    outputs: *const DLTensor,
    results: *mut OplaneValue,
    result_count: usize,
) -> OplaneStatus {
    // SAFETY: the handles are live, and the arrays have their counts. The inputs are copied before any result is written.
    guard(|| unsafe {
        let (graph, op) = (&borrow(graph, "graph")?.0, borrow(op, "op")?);
        let (backward, mut values) = (op.backward(pass)?, with_room(input_count)?);
        values.extend(array(inputs, input_count, "inputs")?.iter().map(|&id| graph.value(id)));
        check_pointer(results, "results")?;
        let made = if outputs.is_null() && backward.is_none() {
            check_count(result_count, 1, "results")?;
            let value = graph.apply(op.0.clone(), &values);
            value.spec().map(|_| vec![value])
        } else {
            let specs =
                convert_each(array(outputs, result_count, "outputs")?, "output", |output| {
                    output.spec()
                })?;
            match backward {
                None => graph.apply_as(&op.0, &values, &specs),
                Some(backward) => graph.apply_as(&backward, &values, &specs),
            }
        };
        made?
            .into_iter()
            .enumerate()
            .for_each(|(index, value)| results.add(index).write(value.id()));
        Ok(())
    })
}

/// A view with the same elements in row-major order, and another shape.
///
/// # Safety
/// `graph` must be live, `shape` have `ndim` entries, and `result` be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_graph_reshape(
    graph: *mut OplaneGraph,
    value: OplaneValue,
    shape: *const i64,
    ndim: usize,
    result: *mut OplaneValue,
) -> OplaneStatus {
    // SAFETY: the graph and the shape are readable, and `result` is writable.
    unsafe {
        add(graph, result, &|graph| {
            Ok(graph.value(value).reshape(list::<usize>(shape, ndim, "shape")?))
        })
    }
}

/// A view that repeats the elements to fill a shape, by NumPy's rules.
///
/// # Safety
/// `graph` must be live, `shape` have `ndim` entries, and `result` be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_graph_broadcast(
    graph: *mut OplaneGraph,
    value: OplaneValue,
    shape: *const i64,
    ndim: usize,
    result: *mut OplaneValue,
) -> OplaneStatus {
    // SAFETY: the graph and the shape are readable, and `result` is writable.
    unsafe {
        add(graph, result, &|graph| {
            Ok(graph.value(value).broadcast(list::<usize>(shape, ndim, "shape")?))
        })
    }
}

/// A view whose axis `i` is axis `perm[i]`.
///
/// # Safety
/// `graph` must be live, `perm` have `ndim` entries, and `result` be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_graph_permute(
    graph: *mut OplaneGraph,
    value: OplaneValue,
    perm: *const i64,
    ndim: usize,
    result: *mut OplaneValue,
) -> OplaneStatus {
    // SAFETY: the graph and the axes are readable, and `result` is writable.
    unsafe {
        add(graph, result, &|graph| {
            Ok(graph.value(value).permute(list::<isize>(perm, ndim, "perm")?))
        })
    }
}

/// A view of every `step`-th index from `start` up to `end` on an axis. A negative step takes them from
/// the last of that range down.
///
/// # Safety
/// `graph` must be live, and `result` writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_graph_slice(
    graph: *mut OplaneGraph,
    value: OplaneValue,
    axis: i64,
    start: usize,
    end: usize,
    step: i64,
    result: *mut OplaneValue,
) -> OplaneStatus {
    // SAFETY: the graph is readable, and `result` is writable.
    unsafe {
        add(graph, result, &|graph| {
            let (axis, step) = (integer(axis, "axis")?, integer::<isize>(step, "step")?);
            let range = graph.value(value).slice(axis, start..end);
            Ok(if step < 0 { range.reverse(axis) } else { range }
                .step_by(axis, step.unsigned_abs()))
        })
    }
}

/// Sets a tensor's `dtype`, `ndim` and `shape` to those of a value. On entry, `ndim` says how many
/// lengths `shape` has room for.
///
/// # Safety
/// `graph` must be live, and `tensor` and its shape writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_graph_infer(
    graph: *const OplaneGraph,
    value: OplaneValue,
    tensor: *mut DLTensor,
) -> OplaneStatus {
    // SAFETY: the graph is readable, and the tensor is writable and checked to have room.
    guard(|| unsafe {
        let spec = borrow(graph, "graph")?.0.value(value).spec()?;
        check_room(borrow(tensor, "tensor")?, spec.rank())?;
        (*tensor).dtype = DLDataType::of(spec.dtype());
        set_shape(tensor, spec.shape());
        Ok(())
    })
}

/// Plans the steps that `values` need. Each is written to one of `outputs`, which has its dtype and
/// shape, and any strides. The plan runs like any other, and asks for at most `max_scratch_bytes`:
/// `SIZE_MAX` sets no cap. Null `options` stands for the defaults.
///
/// # Safety
/// `graph` must be live, both arrays must have `count` entries, and the rest is as for
/// `oplane_plan_create`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_graph_plan(
    graph: *mut OplaneGraph,
    values: *const OplaneValue,
    outputs: *const DLTensor,
    count: usize,
    max_scratch_bytes: usize,
    options: *const OplanePlanOptions,
    result: *mut *mut OplanePlan,
) -> OplaneStatus {
    // SAFETY: only this thread uses the graph, the arrays have their count, and `result` is writable.
    unsafe {
        create(result, || {
            check_pointer(graph, "graph")?;
            let graph = &mut (*graph).0;
            *graph = std::mem::take(graph).max_scratch_bytes(max_scratch_bytes);
            let context = Growable::read_or_default(options, "options")?.to_context()?;
            let specs: Few<Spec> =
                convert_each(array(outputs, count, "outputs")?, "output", |output| output.spec())?;
            let mut written = with_room(count)?;
            written.extend(
                array(values, count, "values")?.iter().map(|&id| graph.value(id)).zip(specs),
            );
            Ok(OplanePlan::new(graph.plan(&context, &written)?))
        })
    }
}
