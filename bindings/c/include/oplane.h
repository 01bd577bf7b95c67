// oplane: SIMD tensor kernels. Generated from the Rust source; do not edit.
//
// Make an operator (oplane_op_...), plan it for your tensors (oplane_plan_create), and run the plan
// as often as you like (oplane_plan_run). A call that fails returns a status other than OPLANE_OK,
// leaves a message for oplane_last_error, and has written to no tensor. A null pointer is such a
// failure wherever the comments give it no meaning. Negative axes count from the end.
//
// Zero every attribute and option struct, then set its struct_size. Zero is each field's default,
// which lets the structs grow without breaking compiled callers.

#ifndef OPLANE_H
#define OPLANE_H

#include <stddef.h>
#include <stdint.h>

// Tensors are DLPack's. The host's dlpack.h is used if it is already included or can be found.
#if !defined(DLPACK_DLPACK_H_) && defined(__has_include)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#elif __has_include(<dlpack.h>)
#include <dlpack.h>
#endif
#endif

#ifndef DLPACK_DLPACK_H_
typedef enum { kDLCPU = 1, kDLCUDAHost = 3, kDLROCMHost = 11 } DLDeviceType;
typedef enum { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLBool = 6 } DLDataTypeCode;

typedef struct {
  int32_t device_type;
  int32_t device_id;
} DLDevice;

typedef struct {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
} DLDataType;

typedef struct {
  void *data;
  DLDevice device;
  int32_t ndim;
  DLDataType dtype;
  int64_t *shape;
  // In elements. Null for row-major order.
  int64_t *strides;
  uint64_t byte_offset;
} DLTensor;
#endif

// Pads with the fill value. Like the other modes, shown on 1 2 3 padded by two: 0 0 1 2 3 0 0.
#define OPLANE_PAD_CONSTANT 0

// 1 1 1 2 3 3 3.
#define OPLANE_PAD_EDGE 1

// 3 2 1 2 3 2 1.
#define OPLANE_PAD_REFLECT 2

// 2 1 1 2 3 3 2.
#define OPLANE_PAD_SYMMETRIC 3

// 2 3 1 2 3 1 2.
#define OPLANE_PAD_WRAP 4

// Pooling uses `before` and `after`.
#define OPLANE_AUTO_PAD_NONE 0

// Pooling pads to ceil(length / stride) outputs, with an odd element at the end.
#define OPLANE_AUTO_PAD_SAME_UPPER 1

// Pooling pads to ceil(length / stride) outputs, with an odd element at the start.
#define OPLANE_AUTO_PAD_SAME_LOWER 2

// An integer mean of 2.5 gives 3, and -2.5 gives -3.
#define OPLANE_ROUND_HALF_AWAY_FROM_ZERO 0

// An integer mean of 2.5 gives 2, and 3.5 gives 4.
#define OPLANE_ROUND_HALF_TO_EVEN 1

// An integer mean of 2.9 gives 2, and -2.9 gives -2.
#define OPLANE_ROUND_TOWARD_ZERO 2

// An integer mean of 2.9 gives 2, and -2.1 gives -3.
#define OPLANE_ROUND_DOWN 3

// Max pooling has one output.
#define OPLANE_INDICES_NONE 0

// Max pooling has a second output, of int64: each maximum's row-major index in the whole input.
#define OPLANE_INDICES_ROW_MAJOR 1

// The indices count as if the pooled axes were in reverse order.
#define OPLANE_INDICES_COLUMN_MAJOR 2

// Resizing weighs two elements on each axis.
#define OPLANE_RESIZE_LINEAR 0

// Resizing weighs four elements on each axis.
#define OPLANE_RESIZE_CUBIC 1

// Resizing copies the closest element, and the lower of two.
#define OPLANE_RESIZE_NEAREST 2

// Resizing copies the closest element, and the higher of two.
#define OPLANE_RESIZE_NEAREST_PREFER_CEIL 3

// Resizing copies the element at or below the position.
#define OPLANE_RESIZE_FLOOR 4

// Resizing copies the element at or above the position.
#define OPLANE_RESIZE_CEIL 5

// Output i is at (i + 0.5) / scale - 0.5.
#define OPLANE_HALF_PIXEL 0

// The same, but a single output is at 0.
#define OPLANE_PYTORCH_HALF_PIXEL 1

// Output i is at i * (length - 1) / (length * scale - 1).
#define OPLANE_ALIGN_CORNERS 2

// Output i is at i / scale.
#define OPLANE_ASYMMETRIC 3

// Makes a backward pass add to its outputs, where the default overwrites every element.
#define OPLANE_RUN_ACCUMULATE 1

// Steps that feed one another, to be planned as one. Only one thread may use it at a time. A call
// that fails leaves it usable.
typedef struct OplaneGraph OplaneGraph;

// An operator with its attributes, which it has copied. It is immutable.
typedef struct OplaneOp OplaneOp;

// One pass of an operator, or a graph, validated for fixed dtypes, shapes and strides and bound to a kernel. It
// is immutable, and many threads may run it at once.
typedef struct OplanePlan OplanePlan;

// `OPLANE_OK`, or the kind of failure. Later versions may add kinds.
typedef int32_t OplaneStatus;

// The attributes of a reduction.
typedef struct OplaneReduceAttrs {
  // `sizeof(OplaneReduceAttrs)`.
  size_t struct_size;
  // The entries in `axes`: at most one for ArgMax and ArgMin.
  size_t count;
  // The axes to reduce. Null, with a count of 0, for all of them. Any other pointer with that count reduces none.
  const int64_t *axes;
  // Non-zero leaves the reduced axes in the output, with length 1.
  int32_t keep_dims;
  // The mean only: an `OPLANE_ROUND_` constant.
  int32_t rounding;
} OplaneReduceAttrs;

// The attributes of an operator that works along one axis.
typedef struct OplaneAxisAttrs {
  // `sizeof(OplaneAxisAttrs)`.
  size_t struct_size;
  // The axis.
  int64_t axis;
} OplaneAxisAttrs;

// The attributes of a norm. Its inputs are x, and then the weight and the bias that it has.
typedef struct OplaneNormAttrs {
  // `sizeof(OplaneNormAttrs)`.
  size_t struct_size;
  // The entries in `axes`.
  size_t count;
  // Layer and RMS norm only: the axes to normalise over. Null, with a count of 0, for the last.
  const int64_t *axes;
  // Group norm only: the number of groups.
  size_t groups;
  // What is added under the root. Null for 1e-5.
  const double *epsilon;
  // Non-zero if the inputs have a weight.
  int32_t has_weight;
  // Non-zero if the inputs have a bias.
  int32_t has_bias;
  // Group norm only: non-zero takes the last axis as the channels, in place of the second.
  int64_t channels_last;
} OplaneNormAttrs;

// An input, a constant or a result in a graph, or a view of one.
typedef size_t OplaneValue;

// Which computation of an operator a plan is for.
typedef int32_t OplanePass;

// One worker's share of a run.
typedef void (*OplaneWork)(void *closure, size_t worker);

// Calls `work(closure, i)` for each i below `workers`, at the same time if it can, and returns once
// every call that it made has. It must not throw or jump out. Skipping or repeating a call costs
// time, but cannot change a result.
typedef void (*OplaneParallelFor)(void *pool, size_t workers, OplaneWork work, void *closure);

// The options of `oplane_plan_create` and `oplane_graph_plan`.
typedef struct OplanePlanOptions {
  // `sizeof(OplanePlanOptions)`.
  size_t struct_size;
  // Null or "cpu" for the SIMD kernels; "reference" for the slow scalar ones, to test against.
  const char *backend;
  // How many threads `parallel_for` has, the calling one included. Above 1 it must be given.
  size_t threads;
  // Spreads large runs over the host's threads. Null runs everything on the calling thread.
  OplaneParallelFor parallel_for;
  // Passed to `parallel_for`. It must be valid whenever the plan runs.
  void *pool;
} OplanePlanOptions;

// The attributes of Pad.
typedef struct OplanePadAttrs {
  // `sizeof(OplanePadAttrs)`.
  size_t struct_size;
  // The entries in each list below: the input's rank, unless `axes` is given.
  size_t count;
  // The amount in front of each axis; a negative one crops. Null for zeros.
  const int64_t *before;
  // The amount behind each axis; a negative one crops. Null for zeros.
  const int64_t *after;
  // The axes that the amounts apply to. Null for all of them, in order.
  const int64_t *axes;
  // One element of `value_dtype`, which is converted to the output's dtype. Null for zero.
  const void *value;
  // The dtype of `value`.
  DLDataType value_dtype;
  // An `OPLANE_PAD_` constant.
  int32_t mode;
} OplanePadAttrs;

// The attributes of Concat.
typedef struct OplaneConcatAttrs {
  // `sizeof(OplaneConcatAttrs)`.
  size_t struct_size;
  // The axis to join along.
  int64_t axis;
} OplaneConcatAttrs;

// The attributes of Split.
typedef struct OplaneSplitAttrs {
  // `sizeof(OplaneSplitAttrs)`.
  size_t struct_size;
  // The axis to cut.
  int64_t axis;
  // The number of parts.
  size_t count;
  // The length of each part. Null for ceil(length / count) each, while the axis lasts.
  const int64_t *sizes;
} OplaneSplitAttrs;

// The attributes of Transpose.
typedef struct OplaneTransposeAttrs {
  // `sizeof(OplaneTransposeAttrs)`.
  size_t struct_size;
  // The entries in `perm`.
  size_t count;
  // Output axis i is input axis `perm[i]`. Null, with a count of 0, reverses the axes.
  const int64_t *perm;
} OplaneTransposeAttrs;

// The attributes of average and of max pooling.
typedef struct OplanePoolAttrs {
  // `sizeof(OplanePoolAttrs)`.
  size_t struct_size;
  // The number of pooled axes, 1 to 4, and so of entries in each list below. 0 pools globally.
  size_t count;
  // The taps in a window. Null only for global pooling.
  const int64_t *kernel;
  // The distance between windows. Null for ones.
  const int64_t *strides;
  // The distance between taps. Null for ones.
  const int64_t *dilations;
  // The padding in front of each pooled axis. Null for zeros.
  const int64_t *before;
  // The padding behind each pooled axis. Null for zeros.
  const int64_t *after;
  // An `OPLANE_AUTO_PAD_` constant. Automatic padding takes the place of `before` and `after`.
  int32_t auto_pad;
  // Non-zero rounds the number of outputs up, less a last window that starts beyond the input.
  int32_t ceil_mode;
  // Non-zero takes the last axis as the channels, in place of the second.
  int32_t channels_last;
  // Average pooling only: non-zero counts the padding in each window's divisor.
  int32_t count_include_pad;
  // Average pooling only: an `OPLANE_ROUND_` constant.
  int32_t rounding;
  // Max pooling only: an `OPLANE_INDICES_` constant.
  int32_t indices;
} OplanePoolAttrs;

// The attributes of adaptive average and max pooling. Window i of n over a length L runs from
// floor(i * L / n) up to ceil((i + 1) * L / n).
typedef struct OplaneAdaptivePoolAttrs {
  // `sizeof(OplaneAdaptivePoolAttrs)`.
  size_t struct_size;
  // Non-zero takes the last axis as the channels, in place of the second.
  int32_t channels_last;
  // Average pooling only: an `OPLANE_ROUND_` constant.
  int32_t rounding;
  // Max pooling only: an `OPLANE_INDICES_` constant.
  int32_t indices;
  // The number of pooled axes, 1 to 4, and so of entries in `sizes`.
  size_t count;
  // The output's length on each pooled axis, which may exceed the input's.
  const int64_t *sizes;
} OplaneAdaptivePoolAttrs;

// The attributes of Resize.
typedef struct OplaneResizeAttrs {
  // `sizeof(OplaneResizeAttrs)`.
  size_t struct_size;
  // The number of spatial axes, 1 to 3, and so of entries in `sizes` or `scales`.
  size_t count;
  // The output's lengths. Null if `scales` is given.
  const int64_t *sizes;
  // Factors, which give the lengths floor(length * scale). Null if `sizes` is given.
  const double *scales;
  // The cubic coefficient. Null for -0.75, or -0.5 when antialiasing.
  const double *cubic_coefficient;
  // Whether what lies outside the input has no weight. Null for the value of `antialias`.
  const int32_t *exclude_outside;
  // An `OPLANE_RESIZE_` constant.
  int32_t mode;
  // `OPLANE_HALF_PIXEL`, or one of the three constants after it.
  int32_t coordinates;
  // Non-zero stretches linear and cubic weights on an axis that shrinks.
  int32_t antialias;
  // Non-zero takes the last axis as the channels, in place of the second.
  int32_t channels_last;
} OplaneResizeAttrs;

// The options of `oplane_plan_run`.
typedef struct OplaneRunOptions {
  // `sizeof(OplaneRunOptions)`.
  size_t struct_size;
  // Memory for this run alone, with any alignment and contents.
  void *scratch;
  // The size of `scratch`: at least `oplane_plan_scratch_bytes`. No more than
  // `oplane_plan_useful_scratch_bytes` of it is touched.
  size_t scratch_bytes;
  // `OPLANE_RUN_` constants, joined with `|`.
  uint64_t flags;
} OplaneRunOptions;

// The outputs, from the inputs.
#define OPLANE_FORWARD 0

// The gradient of each input, from the gradient of each output. The elementwise operators, the
// norms, Gather, and maxima and minima take their one gradient followed by the forward inputs. A
// condition and indices have no gradient. Max pooling may be given its saved int64 indices in
// place of its input, in the order of its `indices` attribute or else row-major. An index of -1
// sends nothing, and any other outside its own window fails the run.
#define OPLANE_BACKWARD 1

// Only the gradient of the first of several inputs.
#define OPLANE_BACKWARD_LEFT 2

// Only the gradient of the second of several inputs.
#define OPLANE_BACKWARD_RIGHT 3

// Only the gradient of input 0 of several. Shifted left by `i`, it names input `i`, and several
// such bits together name each of their inputs.
#define OPLANE_BACKWARD_OF_INPUT 256

// Success.
#define OPLANE_OK 0

// A pointer is null, or an attribute, count, option or saved index is out of range.
#define OPLANE_ERROR_ARGUMENT 1

// A rank or a length is invalid, or shapes disagree.
#define OPLANE_ERROR_SHAPE 2

// Data is null or misaligned, buffers overlap, or strides differ from the plan's.
#define OPLANE_ERROR_LAYOUT 3

// A dtype is unknown, dtypes are mixed, or no kernel has the dtype pair.
#define OPLANE_ERROR_DTYPE 4

// A tensor is not in host memory.
#define OPLANE_ERROR_DEVICE 5

// There is too little scratch memory, or an allocation failed.
#define OPLANE_ERROR_MEMORY 6

// The backend is unknown, or it declined the call.
#define OPLANE_ERROR_BACKEND 7

// A bug in oplane. This is the only failure after which outputs may be partly written.
#define OPLANE_ERROR_INTERNAL 8

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0".
const char *oplane_version(void);

// Makes a sum. Integers wrap in the output's dtype.
//
// # Safety
// `attrs` must hold what its comments say, and `result` must be writable.
OplaneStatus oplane_op_reduce_sum(const struct OplaneReduceAttrs *attrs, struct OplaneOp **result);

// Makes a maximum over axes.
//
// # Safety
// `attrs` must hold what its comments say, and `result` must be writable.
OplaneStatus oplane_op_reduce_max(const struct OplaneReduceAttrs *attrs, struct OplaneOp **result);

// Makes a minimum over axes.
//
// # Safety
// `attrs` must hold what its comments say, and `result` must be writable.
OplaneStatus oplane_op_reduce_min(const struct OplaneReduceAttrs *attrs, struct OplaneOp **result);

// Makes a mean.
//
// # Safety
// `attrs` must hold what its comments say, and `result` must be writable.
OplaneStatus oplane_op_reduce_mean(const struct OplaneReduceAttrs *attrs, struct OplaneOp **result);

// Makes a search for the int64 index of the first NaN, or else of the first greatest element.
//
// # Safety
// `attrs` must hold what its comments say, and `result` must be writable.
OplaneStatus oplane_op_arg_max(const struct OplaneReduceAttrs *attrs, struct OplaneOp **result);

// Makes a search for the int64 index of the first NaN, or else of the first least element.
//
// # Safety
// `attrs` must hold what its comments say, and `result` must be writable.
OplaneStatus oplane_op_arg_min(const struct OplaneReduceAttrs *attrs, struct OplaneOp **result);

// Makes a softmax. Its backward pass takes the gradient and the forward output.
//
// # Safety
// `attrs` must hold what its comments say, and `result` must be writable.
OplaneStatus oplane_op_softmax(const struct OplaneAxisAttrs *attrs, struct OplaneOp **result);

// Makes the logarithm of a softmax. Its backward pass takes the gradient and the forward output.
//
// # Safety
// `attrs` must hold what its comments say, and `result` must be writable.
OplaneStatus oplane_op_log_softmax(const struct OplaneAxisAttrs *attrs, struct OplaneOp **result);

// Makes a Gather, whose inputs are a table and int32 or int64 indices. One that is out of range
// fails the run.
//
// # Safety
// `attrs` must hold what its comments say, and `result` must be writable.
OplaneStatus oplane_op_gather(const struct OplaneAxisAttrs *attrs, struct OplaneOp **result);

// Makes a layer norm, whose weight and bias broadcast to x.
//
// # Safety
// `attrs` must hold what its comments say, and `result` must be writable.
OplaneStatus oplane_op_layer_norm(const struct OplaneNormAttrs *attrs, struct OplaneOp **result);

// Makes an RMS norm, whose weight and bias broadcast to x.
//
// # Safety
// `attrs` must hold what its comments say, and `result` must be writable.
OplaneStatus oplane_op_rms_norm(const struct OplaneNormAttrs *attrs, struct OplaneOp **result);

// Makes a group norm, whose weight and bias have one value for each channel.
//
// # Safety
// `attrs` must hold what its comments say, and `result` must be writable.
OplaneStatus oplane_op_group_norm(const struct OplaneNormAttrs *attrs, struct OplaneOp **result);

// Makes an empty graph.
//
// # Safety
// `result` must be writable.
OplaneStatus oplane_graph_create(struct OplaneGraph **result);

// Frees a graph. Its plans stay valid. Null is ignored.
//
// # Safety
// `graph` must not be used again.
void oplane_graph_destroy(struct OplaneGraph *graph);

// Adds an input with the dtype, shape and strides of `like`, whose data is not looked at. A plan has
// the inputs in the order that they were added.
//
// # Safety
// `graph` must be live, `like` be as for `oplane_plan_create`, and `result` be writable.
OplaneStatus oplane_graph_input(struct OplaneGraph *graph,
                                const DLTensor *like,
                                OplaneValue *result);

// Adds a constant with no axes. `value` is rounded to a float dtype, and must be exact in any other.
//
// # Safety
// `graph` must be live, and `result` writable.
OplaneStatus oplane_graph_scalar(struct OplaneGraph *graph,
                                 DLDataType dtype,
                                 double value,
                                 OplaneValue *result);

// Adds one pass of `op` as a step, and sets each of its `results`. `outputs` has their dtypes and
// shapes, as for `oplane_plan_create`. It may be null for a forward step with one result, whose dtype
// is that of its data, or else the one that the operator must give.
//
// # Safety
// `graph` and `op` must be live, and each array that is not null must have its count of entries.
OplaneStatus oplane_graph_apply(struct OplaneGraph *graph,
                                const struct OplaneOp *op,
                                OplanePass pass,
                                const OplaneValue *inputs,
                                size_t input_count,
                                const DLTensor *outputs,
                                OplaneValue *results,
                                size_t result_count);

// A view with the same elements in row-major order, and another shape.
//
// # Safety
// `graph` must be live, `shape` have `ndim` entries, and `result` be writable.
OplaneStatus oplane_graph_reshape(struct OplaneGraph *graph,
                                  OplaneValue value,
                                  const int64_t *shape,
                                  size_t ndim,
                                  OplaneValue *result);

// A view that repeats the elements to fill a shape, by NumPy's rules.
//
// # Safety
// `graph` must be live, `shape` have `ndim` entries, and `result` be writable.
OplaneStatus oplane_graph_broadcast(struct OplaneGraph *graph,
                                    OplaneValue value,
                                    const int64_t *shape,
                                    size_t ndim,
                                    OplaneValue *result);

// A view whose axis `i` is axis `perm[i]`.
//
// # Safety
// `graph` must be live, `perm` have `ndim` entries, and `result` be writable.
OplaneStatus oplane_graph_permute(struct OplaneGraph *graph,
                                  OplaneValue value,
                                  const int64_t *perm,
                                  size_t ndim,
                                  OplaneValue *result);

// A view of every `step`-th index from `start` up to `end` on an axis. A negative step takes them from
// the last of that range down.
//
// # Safety
// `graph` must be live, and `result` writable.
OplaneStatus oplane_graph_slice(struct OplaneGraph *graph,
                                OplaneValue value,
                                int64_t axis,
                                size_t start,
                                size_t end,
                                int64_t step,
                                OplaneValue *result);

// Sets a tensor's `dtype`, `ndim` and `shape` to those of a value. On entry, `ndim` says how many
// lengths `shape` has room for.
//
// # Safety
// `graph` must be live, and `tensor` and its shape writable.
OplaneStatus oplane_graph_infer(const struct OplaneGraph *graph,
                                OplaneValue value,
                                DLTensor *tensor);

// Plans the steps that `values` need. Each is written to one of `outputs`, which has its dtype and
// shape, and any strides. The plan runs like any other, and asks for at most `max_scratch_bytes`:
// `SIZE_MAX` sets no cap. Null `options` stands for the defaults.
//
// # Safety
// `graph` must be live, both arrays must have `count` entries, and the rest is as for
// `oplane_plan_create`.
OplaneStatus oplane_graph_plan(struct OplaneGraph *graph,
                               const OplaneValue *values,
                               const DLTensor *outputs,
                               size_t count,
                               size_t max_scratch_bytes,
                               const struct OplanePlanOptions *options,
                               struct OplanePlan **result);

// Makes a Pad.
//
// # Safety
// `attrs` must hold what its comments say, and `result` must be writable.
OplaneStatus oplane_op_pad(const struct OplanePadAttrs *attrs, struct OplaneOp **result);

// Makes a Concat.
//
// # Safety
// `attrs` must hold what its comments say, and `result` must be writable.
OplaneStatus oplane_op_concat(const struct OplaneConcatAttrs *attrs, struct OplaneOp **result);

// Makes a Split.
//
// # Safety
// `attrs` must hold what its comments say, and `result` must be writable.
OplaneStatus oplane_op_split(const struct OplaneSplitAttrs *attrs, struct OplaneOp **result);

// Makes a Transpose.
//
// # Safety
// `attrs` must hold what its comments say, and `result` must be writable.
OplaneStatus oplane_op_transpose(const struct OplaneTransposeAttrs *attrs,
                                 struct OplaneOp **result);

// Makes an average pooling.
//
// # Safety
// `attrs` must hold what its comments say, and `result` must be writable.
OplaneStatus oplane_op_avg_pool(const struct OplanePoolAttrs *attrs, struct OplaneOp **result);

// Makes a max pooling.
//
// # Safety
// `attrs` must hold what its comments say, and `result` must be writable.
OplaneStatus oplane_op_max_pool(const struct OplanePoolAttrs *attrs, struct OplaneOp **result);

// Makes an adaptive average pooling.
//
// # Safety
// `attrs` must hold what its comments say, and `result` must be writable.
OplaneStatus oplane_op_adaptive_avg_pool(const struct OplaneAdaptivePoolAttrs *attrs,
                                         struct OplaneOp **result);

// Makes an adaptive max pooling.
//
// # Safety
// `attrs` must hold what its comments say, and `result` must be writable.
OplaneStatus oplane_op_adaptive_max_pool(const struct OplaneAdaptivePoolAttrs *attrs,
                                         struct OplaneOp **result);

// Makes a Cast, which converts to the output's dtype. With one dtype on both sides it copies.
//
// # Safety
// `result` must be writable.
OplaneStatus oplane_op_cast(struct OplaneOp **result);

// From the table of elementwise operators, by .ci/tables.

// Makes Add(a, b), with NumPy's broadcasting.
// `a + b`.
OplaneStatus oplane_op_add(struct OplaneOp **result);

// Makes Sub(a, b), with NumPy's broadcasting.
// `a - b`.
OplaneStatus oplane_op_sub(struct OplaneOp **result);

// Makes Mul(a, b), with NumPy's broadcasting.
// `a * b`.
OplaneStatus oplane_op_mul(struct OplaneOp **result);

// Makes Div(a, b), with NumPy's broadcasting.
// `a / b`.
OplaneStatus oplane_op_div(struct OplaneOp **result);

// Makes Neg(x), with NumPy's broadcasting.
// `-x`. Integers wrap.
OplaneStatus oplane_op_neg(struct OplaneOp **result);

// Makes Abs(x), with NumPy's broadcasting.
// The size of `x`. The least signed integer stays as it is.
OplaneStatus oplane_op_abs(struct OplaneOp **result);

// Makes Maximum(a, b), with NumPy's broadcasting.
// The greater, or NaN if either is.
OplaneStatus oplane_op_maximum(struct OplaneOp **result);

// Makes Minimum(a, b), with NumPy's broadcasting.
// The lesser, or NaN if either is.
OplaneStatus oplane_op_minimum(struct OplaneOp **result);

// Makes Clip(x, min, max), with NumPy's broadcasting.
// `minimum(maximum(x, min), max)`, so `max` if the bounds cross.
OplaneStatus oplane_op_clip(struct OplaneOp **result);

// Makes Pow(a, b), with NumPy's broadcasting.
// `a` to the power `b`.
OplaneStatus oplane_op_pow(struct OplaneOp **result);

// Makes Sqrt(x), with NumPy's broadcasting.
// The square root, correctly rounded.
OplaneStatus oplane_op_sqrt(struct OplaneOp **result);

// Makes Floor(x), with NumPy's broadcasting.
// The greatest integer that is not above `x`.
OplaneStatus oplane_op_floor(struct OplaneOp **result);

// Makes Ceil(x), with NumPy's broadcasting.
// The least integer that is not below `x`.
OplaneStatus oplane_op_ceil(struct OplaneOp **result);

// Makes Round(x), with NumPy's broadcasting.
// The nearest integer, with ties to even.
OplaneStatus oplane_op_round(struct OplaneOp **result);

// Makes Relu(x), with NumPy's broadcasting.
// 0 where `x` is negative, and otherwise `x`.
OplaneStatus oplane_op_relu(struct OplaneOp **result);

// Makes LeakyRelu(x), with NumPy's broadcasting.
// `x` where it is positive, and otherwise `alpha * x`.
OplaneStatus oplane_op_leaky_relu(double alpha, struct OplaneOp **result);

// Makes HardSwish(x), with NumPy's broadcasting.
// `x * clip(x + 3, 0, 6) / 6`.
OplaneStatus oplane_op_hard_swish(struct OplaneOp **result);

// Makes Exp(x), with NumPy's broadcasting.
// e to the power `x`.
OplaneStatus oplane_op_exp(struct OplaneOp **result);

// Makes Log(x), with NumPy's broadcasting.
// The natural logarithm.
OplaneStatus oplane_op_log(struct OplaneOp **result);

// Makes Sin(x), with NumPy's broadcasting.
// The sine.
OplaneStatus oplane_op_sin(struct OplaneOp **result);

// Makes Cos(x), with NumPy's broadcasting.
// The cosine.
OplaneStatus oplane_op_cos(struct OplaneOp **result);

// Makes Tanh(x), with NumPy's broadcasting.
// The hyperbolic tangent.
OplaneStatus oplane_op_tanh(struct OplaneOp **result);

// Makes Erf(x), with NumPy's broadcasting.
// The error function.
OplaneStatus oplane_op_erf(struct OplaneOp **result);

// Makes Sigmoid(x), with NumPy's broadcasting.
// `1 / (1 + exp(-x))`.
OplaneStatus oplane_op_sigmoid(struct OplaneOp **result);

// Makes Silu(x), with NumPy's broadcasting.
// `x * sigmoid(x)`.
OplaneStatus oplane_op_silu(struct OplaneOp **result);

// Makes Gelu(x), with NumPy's broadcasting.
// `x * (1 + erf(x / sqrt(2))) / 2`.
OplaneStatus oplane_op_gelu(struct OplaneOp **result);

// Makes GeluTanh(x), with NumPy's broadcasting.
// `x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2`.
OplaneStatus oplane_op_gelu_tanh(struct OplaneOp **result);

// Makes Equal(a, b), with NumPy's broadcasting.
// `a == b`, which is false of NaN.
OplaneStatus oplane_op_equal(struct OplaneOp **result);

// Makes Less(a, b), with NumPy's broadcasting.
// `a < b`.
OplaneStatus oplane_op_less(struct OplaneOp **result);

// Makes LessEqual(a, b), with NumPy's broadcasting.
// `a <= b`.
OplaneStatus oplane_op_less_equal(struct OplaneOp **result);

// Makes Greater(a, b), with NumPy's broadcasting.
// `a > b`.
OplaneStatus oplane_op_greater(struct OplaneOp **result);

// Makes GreaterEqual(a, b), with NumPy's broadcasting.
// `a >= b`.
OplaneStatus oplane_op_greater_equal(struct OplaneOp **result);

// Makes LogicalAnd(a, b), with NumPy's broadcasting.
// Whether both are true.
OplaneStatus oplane_op_logical_and(struct OplaneOp **result);

// Makes LogicalOr(a, b), with NumPy's broadcasting.
// Whether either is true.
OplaneStatus oplane_op_logical_or(struct OplaneOp **result);

// Makes LogicalNot(x), with NumPy's broadcasting.
// Whether `x` is false.
OplaneStatus oplane_op_logical_not(struct OplaneOp **result);

// Makes Where(condition, a, b), with NumPy's broadcasting.
// The bits of `a` where the condition holds, and otherwise those of `b`.
OplaneStatus oplane_op_where(struct OplaneOp **result);

// Makes Quantize(x, scale, zero_point), with NumPy's broadcasting.
// `round(x / scale) + zero_point`, with ties to even, saturated to the output's dtype.
OplaneStatus oplane_op_quantize(struct OplaneOp **result);

// Makes Dequantize(q, scale, zero_point), with NumPy's broadcasting.
// `(q - zero_point) * scale`.
OplaneStatus oplane_op_dequantize(struct OplaneOp **result);

// End of the table.

// Frees an operator. Its plans stay valid. Null is ignored.
//
// # Safety
// `op` must not be used again.
void oplane_op_destroy(struct OplaneOp *op);

// Sets the `ndim` and `shape` of each forward output, from those of the inputs. No other field is
// read or written. On entry, an output's `ndim` says how many lengths its `shape` has room for. Only
// Gather's has a greater rank than every input: the sum of theirs, less one.
//
// # Safety
// `op` must be live, each array must have its count of tensors, and each shape `ndim` entries.
OplaneStatus oplane_op_infer_shapes(const struct OplaneOp *op,
                                    const DLTensor *inputs,
                                    size_t input_count,
                                    DLTensor *outputs,
                                    size_t output_count);

// Plans one pass of `op` for tensors with these dtypes, shapes and strides. Their data is not
// looked at and may be null. Null `options` stands for the defaults.
//
// # Safety
// `op` must be live, each array must have its count of tensors, each shape and non-null strides
// `ndim` entries, `options` must hold what its comments say, and `result` must be writable.
OplaneStatus oplane_plan_create(const struct OplaneOp *op,
                                OplanePass pass,
                                const DLTensor *inputs,
                                size_t input_count,
                                const DLTensor *outputs,
                                size_t output_count,
                                const struct OplanePlanOptions *options,
                                struct OplanePlan **result);

// Frees a plan. Null is ignored.
//
// # Safety
// `plan` must not be running, nor be used again.
void oplane_plan_destroy(struct OplanePlan *plan);

// How many bytes of scratch memory a run must lend. It is 0 for most plans, and for null.
//
// # Safety
// `plan` must be live.
size_t oplane_plan_scratch_bytes(const struct OplanePlan *plan);

// How many bytes of scratch memory a run can put to use: at least `oplane_plan_scratch_bytes`, and 0
// for null. Lending them makes pooling with long windows faster, and changes no result.
//
// # Safety
// `plan` must be live.
size_t oplane_plan_useful_scratch_bytes(const struct OplanePlan *plan);

// Sets `*elements` to the headroom that the output needs over an input, for a scheduler that shares
// buffers: for Pad what it adds, 0 for an operator that runs in place, and otherwise the whole input.
//
// # Safety
// `plan` must be live, and `elements` writable.
OplaneStatus oplane_plan_protected(const struct OplanePlan *plan,
                                   size_t input,
                                   size_t *elements);

// Non-zero if a run may be given the very same tensor as this input and this output. Any such
// pairs may be used together. It is 0 for null.
//
// # Safety
// `plan` must be live.
int32_t oplane_plan_may_overwrite(const struct OplanePlan *plan, size_t input, size_t output);

// One line for people that tells the kernel, the dtype pair and the instruction set. The text lives
// as long as the plan. It is "" for null.
//
// # Safety
// `plan` must be live.
const char *oplane_plan_describe(const struct OplanePlan *plan);

// Makes a Resize, whose runs need scratch memory.
//
// # Safety
// `attrs` must hold what its comments say, and `result` must be writable.
OplaneStatus oplane_op_resize(const struct OplaneResizeAttrs *attrs, struct OplaneOp **result);

// Computes the outputs. The tensors must have the planned dtypes, shapes and strides. No output may
// overlap another tensor, except that it may be exactly an input if `oplane_plan_may_overwrite` says
// so, as it does of elementwise operators, softmax and the norms. Null `options` stands for the defaults.
//
// # Safety
// `plan` must be live, each array must have its count of tensors, and each tensor must describe
// memory that exists. During the run nothing else may write to it, nor read the outputs.
OplaneStatus oplane_plan_run(const struct OplanePlan *plan,
                             const DLTensor *inputs,
                             size_t input_count,
                             const DLTensor *outputs,
                             size_t output_count,
                             const struct OplaneRunOptions *options);

// The message of the calling thread's latest failure, or "" if it has had none. The text is valid
// until that thread fails again or exits.
const char *oplane_last_error(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* OPLANE_H */
