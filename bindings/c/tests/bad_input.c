// Bad input gives a status and a message that names the cause, and writes nothing.
#include "support.h"

static float x_data[8] = {1, 2, 3, 4, 5, 6, 7, 8}, y_data[8];
static int64_t shape[] = {2, 2};
static DLTensor x, y;
static OplaneOp *cast, *mul, *op;
static OplanePlan *copy, *plan;

static void null_pointers(void) {
  FAILS(oplane_op_add(NULL), ARGUMENT, "result is a null");
  op = cast;
  FAILS(oplane_op_pad(NULL, &op), ARGUMENT, "attrs is a null");
  CHECK(op == NULL);
  FAILS(oplane_op_avg_pool(STRUCT(OplanePoolAttrs, .count = 2), &op), ARGUMENT, "kernel is a null");
  FAILS(oplane_op_transpose(STRUCT(OplaneTransposeAttrs, .count = 2), &op), ARGUMENT, "perm is a");
  FAILS(run(NULL, OPLANE_FORWARD, &x, 1, &y, 1), ARGUMENT, "op is a null");
  FAILS(run(cast, OPLANE_FORWARD, NULL, 1, &y, 1), ARGUMENT, "inputs is a null");
  FAILS(run(cast, OPLANE_FORWARD, &x, 1, NULL, 1), ARGUMENT, "outputs is a null");
  FAILS(oplane_plan_create(cast, OPLANE_FORWARD, &x, 1, &y, 1, NULL, NULL), ARGUMENT, "result");
  FAILS(oplane_plan_run(NULL, &x, 1, &y, 1, NULL), ARGUMENT, "plan is a null");
  FAILS(oplane_plan_run(copy, NULL, 1, &y, 1, NULL), ARGUMENT, "inputs is a null");
  FAILS(oplane_plan_run(copy, &x, 1, NULL, 1, NULL), ARGUMENT, "outputs is a null");
  FAILS(oplane_op_infer_shapes(NULL, &x, 1, &y, 1), ARGUMENT, "op is a null");
  FAILS(oplane_op_infer_shapes(cast, &x, 1, NULL, 1), ARGUMENT, "outputs is a null");
  CHECK(oplane_plan_scratch_bytes(NULL) == 0 && *oplane_plan_describe(NULL) == 0);
  CHECK(oplane_plan_useful_scratch_bytes(NULL) == 0);
  oplane_plan_destroy(NULL);
  oplane_op_destroy(NULL);
}

// Spoils a tensor, and tries it as the input and as the output of a run.
#define SPOILED(change, kind, text)                                \
  do {                                                             \
    DLTensor t = x;                                                \
    change;                                                        \
    FAILS(oplane_plan_run(copy, &t, 1, &y, 1, NULL), kind, text);  \
    t = y;                                                         \
    change;                                                        \
    FAILS(oplane_plan_run(copy, &x, 1, &t, 1, NULL), kind, text);  \
  } while (0)

static void bad_tensors(void) {
  SPOILED(t.data = NULL, LAYOUT, "null");
  SPOILED((t.data = NULL, t.byte_offset = 64), LAYOUT, "null");
  SPOILED(t.byte_offset = 1, LAYOUT, "not aligned");
  SPOILED(t.byte_offset = UINT64_MAX - 3, LAYOUT, "byte_offset");
  SPOILED(t.shape = NULL, ARGUMENT, "put 0: shape is a null");
  SPOILED(t.ndim = -1, SHAPE, "ndim is -1");
  SPOILED(t.ndim = 65, SHAPE, "ndim is 65");
  SPOILED(t.ndim = 1, SHAPE, "[2, 2] was planned");
  SPOILED(t.shape = INTS(2, -2), SHAPE, "shape[1] cannot be -2");
  SPOILED(t.shape = INTS(INT64_MAX, 2), SHAPE, "overflows");
  SPOILED(t.strides = INTS(INT64_MIN, 1), LAYOUT, "overflow");
  SPOILED(t.strides = INTS(1, 2), LAYOUT, "were planned");
  SPOILED(t.device.device_type = 2, DEVICE, "device type is 2");
  SPOILED(t.dtype.lanes = 4, DTYPE, "4 lanes");
  SPOILED(t.dtype.code = 5, DTYPE, "code 5");
  SPOILED(t.dtype.code = kDLInt, DTYPE, "f32 was planned");
}

static void bad_plans(void) {
  DLTensor longs = tensor(I64, y_data, shape, 2), remote = x;
  remote.device.device_type = 2;
  FAILS(run(cast, OPLANE_FORWARD, &remote, 1, &y, 1), DEVICE, "input 0");
  FAILS(run(mul, OPLANE_FORWARD, TENSORS(x, x), &longs, 1), DTYPE, "i64");
  FAILS(run(mul, OPLANE_FORWARD, TENSORS(x, longs), &y, 1), DTYPE, "input 1 is i64");
  FAILS(run(mul, OPLANE_FORWARD, TENSORS(x, f32(x_data, SHAPE(3))), &y, 1), SHAPE, "broadcast");
  FAILS(run(mul, OPLANE_FORWARD, NULL, 0, NULL, 0), ARGUMENT, "found 0 inputs");
  FAILS(run(cast, OPLANE_FORWARD, &x, SIZE_MAX, &y, 1), ARGUMENT, "inputs cannot have");
  FAILS(run(cast, OPLANE_BACKWARD_LEFT, &x, 1, &y, 1), ARGUMENT, "pass is 2");
  FAILS(run(mul, -1, &x, 1, &y, 1), ARGUMENT, "pass is -1");
  FAILS(oplane_plan_run(copy, &x, 9, &y, 1, NULL), ARGUMENT, "found 9 inputs, expected 1");
  FAILS(oplane_plan_run(copy, &x, 1, &y, 0, NULL), ARGUMENT, "found 0 outputs, expected 1");
}

static void overlaps(void) {
  DLTensor shifted = x, folded = y;
  shifted.byte_offset = sizeof(float);
  folded.strides = INTS(0, 1);
  FAILS(oplane_plan_run(copy, &x, 1, &x, 1, NULL), LAYOUT, "output 0 overlaps input 0");
  FAILS(oplane_plan_run(copy, &x, 1, &shifted, 1, NULL), LAYOUT, "output 0 overlaps input 0");
  FAILS(run(cast, OPLANE_FORWARD, &x, 1, &folded, 1), LAYOUT, "overlap itself");
  FAILS(run(mul, OPLANE_FORWARD, TENSORS(y, x), &shifted, 1), LAYOUT, "overlaps input 1");
  FAILS(run(mul, OPLANE_FORWARD, TENSORS(x, shifted), &x, 1), LAYOUT, "another input");
  FAILS(run(mul, OPLANE_BACKWARD, TENSORS(x, x, x), TENSORS(y, y)), LAYOUT, "overlaps output");
}

static void bad_attributes(void) {
  FAILS(oplane_op_pad(STRUCT(OplanePadAttrs, .mode = 5), &op), ARGUMENT, "mode is 5");
  FAILS(oplane_op_pad(STRUCT(OplanePadAttrs, .count = SIZE_MAX), &op), ARGUMENT, "count is");
  FAILS(oplane_op_pad(STRUCT(OplanePadAttrs, .value = x_data), &op), DTYPE, "value_dtype");
  FAILS(oplane_op_split(STRUCT(OplaneSplitAttrs, .count = 1, .sizes = INTS(-1)), &op), ARGUMENT,
        "sizes[0] cannot be -1");
  FAILS(oplane_op_avg_pool(STRUCT(OplanePoolAttrs, .count = 1, .kernel = INTS(-3)), &op), ARGUMENT,
        "kernel[0] cannot be -3");
  FAILS(oplane_op_avg_pool(STRUCT(OplanePoolAttrs, .auto_pad = 3), &op), ARGUMENT, "auto_pad is 3");
  FAILS(oplane_op_avg_pool(STRUCT(OplanePoolAttrs, .rounding = 4), &op), ARGUMENT, "rounding is 4");
  FAILS(oplane_op_avg_pool(STRUCT(OplanePoolAttrs, .indices = 1), &op), ARGUMENT, "only max");
  FAILS(oplane_op_max_pool(STRUCT(OplanePoolAttrs, .rounding = 1), &op), ARGUMENT, "only average");

  // A kernel whose count was forgotten must not turn into global pooling.
  OK(oplane_op_avg_pool(STRUCT(OplanePoolAttrs, .kernel = INTS(2)), &op));
  FAILS(run(op, OPLANE_FORWARD, TENSORS(f32(x_data, SHAPE(1, 1, 4))),
            TENSORS(f32(y_data, SHAPE(1, 1, 1)))), ARGUMENT, "0 pooled axes");
  oplane_op_destroy(op);
}

#define ADAPTIVE(kind, ...) \
  oplane_op_adaptive_##kind##_pool(STRUCT(OplaneAdaptivePoolAttrs, __VA_ARGS__), &op)

static void bad_adaptive_attributes(void) {
  FAILS(oplane_op_adaptive_max_pool(NULL, &op), ARGUMENT, "attrs is a null");
  FAILS(ADAPTIVE(avg, .count = 1), ARGUMENT, "sizes is a null");
  FAILS(ADAPTIVE(avg, .count = SIZE_MAX, .sizes = INTS(1)), ARGUMENT, "count is");
  FAILS(ADAPTIVE(max, .count = 1, .sizes = INTS(-1)), ARGUMENT, "sizes[0] cannot be -1");
  FAILS(ADAPTIVE(avg, .indices = 1), ARGUMENT, "only max");
  FAILS(ADAPTIVE(max, .rounding = 1), ARGUMENT, "only average");
  for (size_t count = 0; count < 2; count++) {
    OK(ADAPTIVE(avg, .count = count, .sizes = INTS(0)));
    FAILS(run(op, OPLANE_FORWARD, TENSORS(f32(x_data, SHAPE(1, 1, 4))),
              TENSORS(f32(y_data, SHAPE(1, 1, 1)))), ARGUMENT, count ? "size is 0" : "0 pooled");
    oplane_op_destroy(op);
  }
}

static void stray_saved_indices(void) {
  DLTensor dy = f32(x_data, SHAPE(1, 1, 2)), dx = f32(y_data, SHAPE(1, 1, 4));
  OK(oplane_op_max_pool(STRUCT(OplanePoolAttrs, .count = 1, .kernel = INTS(3)), &op));
  const int64_t strays[] = {0, 4, -2, INT64_MAX, INT64_MIN};
  for (size_t i = 0; i < 5; i++) {
    DLTensor saved = tensor(I64, INTS(1, strays[i]), dy.shape, 3);
    FAILS(run(op, OPLANE_BACKWARD, TENSORS(dy, saved), &dx, 1), ARGUMENT, "index at [0, 0, 1]");
  }
  oplane_op_destroy(op);
}

static OplaneStatus plan_with(const OplanePlanOptions *options) {
  return oplane_plan_create(cast, OPLANE_FORWARD, &x, 1, &y, 1, options, &plan);
}

static void bad_options(void) {
  FAILS(plan_with(STRUCT(OplanePlanOptions, .backend = "npu")), BACKEND, "npu");
  FAILS(plan_with(STRUCT(OplanePlanOptions, .threads = 2)), ARGUMENT, "parallel_for is null");
  FAILS(oplane_plan_run(copy, &x, 1, &y, 1, STRUCT(OplaneRunOptions, .flags = 2)), ARGUMENT,
        "unknown flags");
  FAILS(oplane_plan_run(copy, &x, 1, &y, 1, STRUCT(OplaneRunOptions, .flags = OPLANE_RUN_ACCUMULATE)),
        ARGUMENT, "only a backward pass");
}

static void too_little_room_for_shapes(void) {
  DLTensor narrow = f32(NULL, SHAPE(7));
  FAILS(oplane_op_infer_shapes(cast, &x, 1, &narrow, 1), SHAPE, "output 0: ndim is 1");
  CHECK(narrow.ndim == 1 && narrow.shape[0] == 7);
  FAILS(oplane_op_infer_shapes(cast, &x, 1, TENSORS(f32(NULL, NULL, 2))), ARGUMENT, "shape is a");
  FAILS(oplane_op_infer_shapes(cast, &x, 1, TENSORS(y, y)), ARGUMENT, "found 2 outputs");
}

static void structs_of_other_versions(void) {
  FAILS(plan_with(&(OplanePlanOptions){0}), ARGUMENT, "struct_size is 0");
  FAILS(plan_with(&(OplanePlanOptions){sizeof(void *)}), ARGUMENT, "struct_size");
  FAILS(plan_with(&(OplanePlanOptions){SIZE_MAX - 7}), ARGUMENT, "struct_size");

  // What lies behind an older caller's struct is not read.
  OK(plan_with(&(OplanePlanOptions){offsetof(OplanePlanOptions, threads), "reference", 99}));
  CHECK(strstr(oplane_plan_describe(plan), "backend reference") != NULL);
  oplane_plan_destroy(plan);

  struct {
    OplanePlanOptions known;
    int64_t added;
  } newer = {{sizeof newer}, 0};
  OK(plan_with(&newer.known));
  oplane_plan_destroy(plan);
  newer.added = 1;
  FAILS(plan_with(&newer.known), ARGUMENT, "this version of oplane does not have");
}

static void pinned_memory_is_host_memory(void) {
  DLTensor pinned = x;
  pinned.device.device_type = kDLCUDAHost;
  float copied[4];
  DLTensor target = f32(copied, shape, 2);
  OK(oplane_plan_run(copy, &pinned, 1, &target, 1, NULL));
  CHECK(memcmp(copied, x.data, sizeof copied) == 0);
}

static void headroom_of_no_input(void) {
  size_t elements;
  OK(oplane_plan_protected(copy, 0, &elements));
  CHECK(elements == 4);
  FAILS(oplane_plan_protected(copy, 1, &elements), ARGUMENT, "no input 1");
  FAILS(oplane_plan_protected(copy, 0, NULL), ARGUMENT, "elements is a null pointer");
}

int main(void) {
  CHECK(*oplane_last_error() == 0);
  x = f32(x_data, shape, 2), y = f32(y_data, shape, 2);
  OK(oplane_op_cast(&cast));
  OK(oplane_op_mul(&mul));
  OK(oplane_plan_create(cast, OPLANE_FORWARD, &x, 1, &y, 1, NULL, &copy));
  RUN_TEST(null_pointers);
  RUN_TEST(bad_tensors);
  RUN_TEST(pinned_memory_is_host_memory);
  RUN_TEST(headroom_of_no_input);
  RUN_TEST(bad_plans);
  RUN_TEST(overlaps);
  RUN_TEST(bad_attributes);
  RUN_TEST(bad_adaptive_attributes);
  RUN_TEST(stray_saved_indices);
  RUN_TEST(bad_options);
  RUN_TEST(too_little_room_for_shapes);
  RUN_TEST(structs_of_other_versions);
  HOLDS(x, FLOATS(1, 2, 3, 4, 5, 6, 7, 8));
  HOLDS(y, FLOATS(0, 0, 0, 0, 0, 0, 0, 0));
  oplane_plan_destroy(copy);
  oplane_op_destroy(mul);
  oplane_op_destroy(cast);
}
