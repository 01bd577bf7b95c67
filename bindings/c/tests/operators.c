// Every operator, pass and attribute reaches the kernel that it names.
#include "support.h"

static float room[2][16];
static OplaneOp *op;

static DLTensor out(int slot, int64_t *shape, size_t rank) {
  memset(room[slot], 0xff, sizeof room[slot]);
  return f32(room[slot], shape, rank);
}

// Frees the previous operator, and gives the place for the next.
static OplaneOp **next(void) {
  oplane_op_destroy(op);
  return &op;
}

// Runs the operator on one input, into an output of the inferred shape.
static DLTensor apply(DLTensor x) {
  static int64_t shape[4];
  DLTensor y = out(0, shape, 4);
  y.dtype = x.dtype;
  OK(oplane_op_infer_shapes(op, &x, 1, &y, 1));
  OK(run(op, OPLANE_FORWARD, &x, 1, &y, 1));
  return y;
}

static void pad_modes(void) {
  const struct {
    int32_t mode;
    float y[7], dx[3];
  } cases[] = {{OPLANE_PAD_CONSTANT, {0, 0, 1, 2, 3, 0, 0}, {1, 1, 1}},
               {OPLANE_PAD_EDGE, {1, 1, 1, 2, 3, 3, 3}, {3, 1, 3}},
               {OPLANE_PAD_REFLECT, {3, 2, 1, 2, 3, 2, 1}, {2, 3, 2}},
               {OPLANE_PAD_SYMMETRIC, {2, 1, 1, 2, 3, 3, 2}, {2, 3, 2}},
               {OPLANE_PAD_WRAP, {2, 3, 1, 2, 3, 1, 2}, {2, 3, 2}}};
  for (size_t i = 0; i < 5; i++) {
    OK(oplane_op_pad(STRUCT(OplanePadAttrs, .count = 1, .before = INTS(2), .after = INTS(2),
                            .mode = cases[i].mode), next()));
    HOLDS(apply(f32(FLOATS(1, 2, 3), SHAPE(3))), cases[i].y);
    DLTensor dy = f32(FLOATS(1, 1, 1, 1, 1, 1, 1), SHAPE(7)), dx = out(0, SHAPE(3));
    OK(run(op, OPLANE_BACKWARD, &dy, 1, &dx, 1));
    HOLDS(dx, cases[i].dx);
  }
}

static void pad_axes_crop_and_exact_value(void) {
  const int64_t fill = (1LL << 53) + 1;
  OK(oplane_op_pad(STRUCT(OplanePadAttrs, .count = 1, .before = INTS(-1), .after = INTS(1),
                          .axes = INTS(-1), .value = &fill, .value_dtype = I64), next()));
  HOLDS(apply(tensor(I64, INTS(1, 2, 3, 4), SHAPE(2, 2))), INTS(2, fill, 4, fill));
}

static void concat_and_split(void) {
  DLTensor whole = f32(FLOATS(1, 2, 3, 4, 5, 6), SHAPE(2, 3)), joined = out(0, SHAPE(2, 3));
  DLTensor parts[] = {f32(FLOATS(1, 2, 4, 5), SHAPE(2, 2)), f32(FLOATS(3, 6), SHAPE(2, 1))};
  OK(oplane_op_concat(STRUCT(OplaneConcatAttrs, .axis = -1), next()));
  OK(run(op, OPLANE_FORWARD, parts, 2, &joined, 1));
  HOLDS(joined, FLOATS(1, 2, 3, 4, 5, 6));
  DLTensor cut[] = {out(0, SHAPE(2, 2)), out(1, SHAPE(2, 1))};
  OK(run(op, OPLANE_BACKWARD, &whole, 1, cut, 2));
  HOLDS(cut[0], FLOATS(1, 2, 4, 5));
  HOLDS(cut[1], FLOATS(3, 6));

  OK(oplane_op_split(STRUCT(OplaneSplitAttrs, .axis = 1, .count = 2, .sizes = INTS(1, 2)), next()));
  OK(oplane_op_infer_shapes(op, &whole, 1, cut, 2));
  OK(run(op, OPLANE_FORWARD, &whole, 1, cut, 2));
  HOLDS(cut[0], FLOATS(1, 4));
  HOLDS(cut[1], FLOATS(2, 3, 5, 6));
  OK(oplane_op_split(STRUCT(OplaneSplitAttrs, .axis = 1, .count = 2), next()));
  OK(run(op, OPLANE_BACKWARD, parts, 2, &joined, 1));
  HOLDS(joined, FLOATS(1, 2, 3, 4, 5, 6));
}

static void transpose(void) {
  DLTensor x = f32(FLOATS(1, 2, 3, 4, 5, 6), SHAPE(1, 2, 3));
  OK(oplane_op_transpose(STRUCT(OplaneTransposeAttrs, .perm = NULL), next()));
  CHECK(memcmp(apply(x).shape, INTS(3, 2, 1), 3 * sizeof(int64_t)) == 0);
  OK(oplane_op_transpose(STRUCT(OplaneTransposeAttrs, .count = 3, .perm = INTS(-1, 0, 1)), next()));
  DLTensor y = apply(x), dx = out(1, SHAPE(1, 2, 3));
  CHECK(y.ndim == 3);
  HOLDS(y, FLOATS(1, 4, 2, 5, 3, 6));
  OK(run(op, OPLANE_BACKWARD, &y, 1, &dx, 1));
  HOLDS(dx, FLOATS(1, 2, 3, 4, 5, 6));
}

#define AVG_POOL(...) OK(oplane_op_avg_pool(STRUCT(OplanePoolAttrs, __VA_ARGS__), next()))

static void avg_pool(void) {
  float data[] = {1, 2, 3, 4, 5};
  AVG_POOL(.count = 1, .kernel = INTS(3), .strides = INTS(2), .before = INTS(1), .after = INTS(1),
           .ceil_mode = 1, .count_include_pad = 1);
  HOLDS(apply(f32(data, SHAPE(1, 1, 4))), FLOATS(1, 3, 2));
  AVG_POOL(.count = 1, .kernel = INTS(3), .dilations = INTS(2),
           .auto_pad = OPLANE_AUTO_PAD_SAME_UPPER);
  HOLDS(apply(f32(data, SHAPE(1, 1, 5))), FLOATS(2, 3, 3, 3, 4));
  AVG_POOL(.count = 1, .kernel = INTS(2), .auto_pad = OPLANE_AUTO_PAD_SAME_LOWER);
  HOLDS(apply(f32(data, SHAPE(1, 1, 3))), FLOATS(1, 1.5, 2.5));
  AVG_POOL(.channels_last = 1);
  HOLDS(apply(f32(data, SHAPE(1, 2, 2))), FLOATS(2, 3));
  DLTensor dx = out(0, SHAPE(1, 2, 2));
  OK(run(op, OPLANE_BACKWARD, TENSORS(f32(FLOATS(2, 6), SHAPE(1, 1, 2))), &dx, 1));
  HOLDS(dx, FLOATS(1, 3, 1, 3));

  const int64_t means[][3] = {[OPLANE_ROUND_HALF_AWAY_FROM_ZERO] = {3, 4, -3},
                              [OPLANE_ROUND_HALF_TO_EVEN] = {2, 4, -2},
                              [OPLANE_ROUND_TOWARD_ZERO] = {2, 3, -2},
                              [OPLANE_ROUND_DOWN] = {2, 3, -3}};
  for (int32_t rounding = 0; rounding < 4; rounding++) {
    AVG_POOL(.rounding = rounding);
    HOLDS(apply(tensor(I64, INTS(2, 3, 3, 4, -2, -3), SHAPE(1, 3, 2))), means[rounding]);
  }
}

static void max_pool(void) {
  DLTensor x = f32(FLOATS(1, 9, 2, 3, 4, 5), SHAPE(1, 1, 2, 3));
  DLTensor y = out(0, SHAPE(1, 1, 1, 2)), at = tensor(I64, INTS(0, 0), SHAPE(1, 1, 1, 2));
  OplanePoolAttrs *attrs = STRUCT(OplanePoolAttrs, .count = 2, .kernel = INTS(2, 2));
  OK(oplane_op_max_pool(attrs, next()));
  HOLDS(apply(x), FLOATS(9, 9));
  attrs->indices = OPLANE_INDICES_ROW_MAJOR;
  OK(oplane_op_max_pool(attrs, next()));
  OK(run(op, OPLANE_FORWARD, &x, 1, TENSORS(y, at)));
  HOLDS(at, INTS(1, 1));
  attrs->indices = OPLANE_INDICES_COLUMN_MAJOR;
  OK(oplane_op_max_pool(attrs, next()));
  OK(run(op, OPLANE_FORWARD, &x, 1, TENSORS(y, at)));
  HOLDS(at, INTS(2, 2));
  DLTensor dx = out(1, SHAPE(1, 1, 2, 3));
  OK(run(op, OPLANE_BACKWARD, TENSORS(y, x), &dx, 1));
  HOLDS(dx, FLOATS(0, 18, 0, 0, 0, 0));
  DLTensor saved = tensor(I64, INTS(1, 4), SHAPE(1, 1, 1, 2));
  OK(run(op, OPLANE_BACKWARD, TENSORS(y, saved), &dx, 1));
  HOLDS(dx, FLOATS(0, 0, 9, 9, 0, 0));
  attrs->indices = OPLANE_INDICES_NONE;
  OK(oplane_op_max_pool(attrs, next()));
  saved.data = INTS(-1, 4);
  OK(run(op, OPLANE_BACKWARD, TENSORS(y, saved), &dx, 1));
  HOLDS(dx, FLOATS(0, 0, 0, 0, 9, 0));
}

static void adaptive_avg_pool(void) {
  OplaneAdaptivePoolAttrs *attrs = STRUCT(OplaneAdaptivePoolAttrs, .count = 1, .sizes = INTS(3));
  OK(oplane_op_adaptive_avg_pool(attrs, next()));
  HOLDS(apply(f32(FLOATS(1, 2, 3, 4, 5), SHAPE(1, 1, 5))), FLOATS(1.5, 3, 4.5));
  DLTensor dx = out(1, SHAPE(1, 1, 4));
  OK(run(op, OPLANE_BACKWARD, TENSORS(f32(FLOATS(2, 4, 8), SHAPE(1, 1, 3))), &dx, 1));
  HOLDS(dx, FLOATS(1, 3, 6, 4));
  attrs->channels_last = 1, attrs->rounding = OPLANE_ROUND_DOWN;
  OK(oplane_op_adaptive_avg_pool(attrs, next()));
  HOLDS(apply(tensor(I64, INTS(1, 10, 2, 20), SHAPE(1, 2, 2))), INTS(1, 10, 1, 15, 2, 20));
}

static void adaptive_max_pool(void) {
  DLTensor x = f32(FLOATS(1, 9, 2, 3, 4, 5), SHAPE(1, 1, 2, 3)), dx = out(1, SHAPE(1, 1, 2, 3));
  DLTensor y = out(0, SHAPE(1, 1, 2, 2)), at = tensor(I64, INTS(0, 0, 0, 0), SHAPE(1, 1, 2, 2));
  OplaneAdaptivePoolAttrs *attrs = STRUCT(OplaneAdaptivePoolAttrs, .count = 2, .sizes = INTS(2, 2));
  OK(oplane_op_adaptive_max_pool(attrs, next()));
  HOLDS(apply(x), FLOATS(9, 9, 4, 5));
  attrs->indices = OPLANE_INDICES_COLUMN_MAJOR;
  OK(oplane_op_adaptive_max_pool(attrs, next()));
  OK(run(op, OPLANE_FORWARD, &x, 1, TENSORS(y, at)));
  HOLDS(at, INTS(2, 2, 3, 5));
  for (int is_saved = 0; is_saved < 2; is_saved++) {
    OK(run(op, OPLANE_BACKWARD, TENSORS(y, is_saved ? at : x), TENSORS(out(1, dx.shape, 4))));
    HOLDS(dx, FLOATS(0, 18, 0, 0, 4, 5));
  }
}

static void optional_scratch_is_used_and_changes_no_result(void) {
  enum { SIDE = 200, AREA = SIDE * SIDE };
  static float data[AREA], without[AREA], with[AREA];
  for (int i = 0; i < AREA; i++) data[i] = 1.0f / (float)(1 + i % 251);
  DLTensor x = f32(data, SHAPE(1, 1, SIDE, SIDE)), y = f32(without, x.shape, 4);
  AVG_POOL(.count = 2, .kernel = INTS(101, 101), .auto_pad = OPLANE_AUTO_PAD_SAME_UPPER);
  OplanePlan *plan;
  OK(oplane_plan_create(op, OPLANE_FORWARD, &x, 1, &y, 1, NULL, &plan));
  size_t bytes = oplane_plan_useful_scratch_bytes(plan), touched = 0;
  CHECK(bytes > 0 && oplane_plan_scratch_bytes(plan) == 0);
  OK(oplane_plan_run(plan, &x, 1, &y, 1, NULL));
  y.data = with;
  char *scratch = calloc(bytes, 1);
  OK(oplane_plan_run(plan, &x, 1, &y, 1,
                     STRUCT(OplaneRunOptions, .scratch = scratch, .scratch_bytes = bytes)));
  HOLDS(y, without);
  for (size_t i = 0; i < bytes; i++) touched += scratch[i] != 0;
  CHECK(touched > 0);
  free(scratch);
  oplane_plan_destroy(plan);
}

static void arithmetic(void) {
  const struct {
    OplaneStatus (*make)(OplaneOp **);
    float y[2], da[2], db[1];
  } cases[] = {{oplane_op_add, {6, 10}, {1, 3}, {4}},
               {oplane_op_sub, {2, 6}, {1, 3}, {-4}},
               {oplane_op_mul, {8, 16}, {2, 6}, {28}},
               {oplane_op_div, {2, 4}, {0.5, 1.5}, {-7}}};
  for (size_t i = 0; i < 4; i++) {
    DLTensor a = f32(FLOATS(4, 8), SHAPE(2)), b = f32(FLOATS(2), NULL, 0);
    DLTensor dy = f32(FLOATS(1, 3), SHAPE(2)), wide = out(0, SHAPE(2)), narrow = out(1, NULL, 0);
    OK(cases[i].make(next()));
    OK(run(op, OPLANE_BACKWARD, TENSORS(dy, a, b), TENSORS(wide, narrow)));
    HOLDS(wide, cases[i].da);
    HOLDS(narrow, cases[i].db);
    OK(run(op, OPLANE_FORWARD, TENSORS(a, b), &wide, 1));
    HOLDS(wide, cases[i].y);
    OK(run(op, OPLANE_BACKWARD_LEFT, TENSORS(dy, a, b), &wide, 1));
    HOLDS(wide, cases[i].da);
    OK(run(op, OPLANE_BACKWARD_RIGHT, TENSORS(dy, a, b), TENSORS(out(1, NULL, 0))));
    HOLDS(narrow, cases[i].db);
  }
}

static void in_place_over_either_operand(void) {
  DLTensor a = f32(FLOATS(5, 7), SHAPE(2)), b = f32(FLOATS(1, 2), SHAPE(2));
  OK(oplane_op_sub(next()));
  OK(run(op, OPLANE_FORWARD, TENSORS(a, b), &a, 1));
  HOLDS(a, FLOATS(4, 5));
  OK(run(op, OPLANE_FORWARD, TENSORS(a, b), &b, 1));
  HOLDS(b, FLOATS(3, 3));
}

static void cast(void) {
  DLTensor y = out(0, SHAPE(2)), dx = tensor((DLDataType){kDLFloat, 16, 1}, room[1], SHAPE(2));
  OK(oplane_op_cast(next()));
  DLTensor x = tensor((DLDataType){kDLUInt, 8, 1}, (uint8_t[]){1, 255}, SHAPE(2));
  OK(run(op, OPLANE_FORWARD, &x, 1, &y, 1));
  HOLDS(y, FLOATS(1, 255));
  OK(run(op, OPLANE_BACKWARD, &y, 1, &dx, 1));
  HOLDS(dx, ((uint16_t[]){0x3c00, 0x5bf8}));
}

static void every_dtype(void) {
  // DLPack before 0.8 has no name for code 6, bool.
  const struct {
    DLDataType dtype;
    const char *pair;
  } cases[] = {{{kDLInt, 8, 1}, " i8 -> i8"},       {{kDLInt, 16, 1}, " i16 -> i16"},
               {{kDLInt, 32, 1}, " i32 -> i32"},    {{kDLInt, 64, 1}, " i64 -> i64"},
               {{kDLUInt, 8, 1}, " u8 -> u8"},      {{kDLUInt, 16, 1}, " u16 -> u16"},
               {{kDLUInt, 32, 1}, " u32 -> u32"},   {{kDLUInt, 64, 1}, " u64 -> u64"},
               {{kDLFloat, 16, 1}, " f16 -> f16"},  {{kDLFloat, 32, 1}, " f32 -> f32"},
               {{kDLFloat, 64, 1}, " f64 -> f64"},  {{kDLBfloat, 16, 1}, " bf16 -> bf16"},
               {{6, 8, 1}, " bool -> bool"}};
  OK(oplane_op_cast(next()));
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    DLTensor x = tensor(cases[i].dtype, NULL, SHAPE(3));
    OplanePlan *plan;
    OK(oplane_plan_create(op, OPLANE_FORWARD, &x, 1, &x, 1, NULL, &plan));
    CHECK(strstr(oplane_plan_describe(plan), cases[i].pair) != NULL);
    oplane_plan_destroy(plan);
  }
}

static void strides_offsets_and_empty_tensors(void) {
  float data[] = {1, 0, 2, 0, 3, 0};
  DLTensor reversed = f32(data, SHAPE(3)), gaps = reversed;
  reversed.strides = INTS(-2), reversed.byte_offset = 4 * sizeof(float);
  gaps.strides = INTS(2), gaps.byte_offset = sizeof(float);
  OK(oplane_op_cast(next()));
  OK(run(op, OPLANE_FORWARD, &reversed, 1, &gaps, 1));
  HOLDS(gaps, FLOATS(1, 3, 2, 2, 3, 1));
  DLTensor empty = f32(NULL, SHAPE(0, 3));
  OK(run(op, OPLANE_FORWARD, &empty, 1, &empty, 1));
}

static void many_inputs(void) {
  enum { COUNT = 10000 };
  static DLTensor inputs[COUNT];
  static float x[COUNT], y[COUNT];
  int64_t one = 1;
  for (int i = 0; i < COUNT; i++) x[i] = (float)i, inputs[i] = f32(&x[i], &one, 1);
  DLTensor joined = f32(y, SHAPE(COUNT));
  OK(oplane_op_concat(STRUCT(OplaneConcatAttrs, .axis = 0), next()));
  OK(run(op, OPLANE_FORWARD, inputs, COUNT, &joined, 1));
  HOLDS(joined, x);
}

static void elementwise(void) {
  DLTensor x = f32(FLOATS(-2, 0, 3), SHAPE(3)), y = out(1, SHAPE(3));
  OK(oplane_op_leaky_relu(0.5, next()));
  HOLDS(apply(x), FLOATS(-1, 0, 3));
  OK(oplane_op_where(next()));
  DLTensor keep = tensor((DLDataType){6, 8, 1}, (uint8_t[]){1, 0, 1}, SHAPE(3));
  DLTensor seven = f32(FLOATS(7), SHAPE(1));
  OK(run(op, OPLANE_FORWARD, TENSORS(keep, x, seven), &y, 1));
  HOLDS(y, FLOATS(-2, 7, 3));
  DLTensor db = out(0, SHAPE(1));
  OK(run(op, OPLANE_BACKWARD_OF_INPUT << 2, TENSORS(y, keep, x, seven), &db, 1));
  HOLDS(db, FLOATS(7));
  FAILS(run(op, OPLANE_BACKWARD_LEFT, TENSORS(y, keep, x, seven), &y, 1), ARGUMENT, "data");
}

static void reductions(void) {
  DLTensor x = f32(FLOATS(1, 5, 3, 4, 2, 9), SHAPE(2, 3));
  OK(oplane_op_reduce_sum(STRUCT(OplaneReduceAttrs, .keep_dims = 1), next()));
  CHECK(apply(x).ndim == 2);
  HOLDS(apply(x), FLOATS(24));
  OplaneReduceAttrs *rows = STRUCT(OplaneReduceAttrs, .count = 1, .axes = INTS(-1));
  OK(oplane_op_reduce_mean(rows, next()));
  HOLDS(apply(x), FLOATS(3, 5));
  OK(oplane_op_reduce_max(rows, next()));
  HOLDS(apply(x), FLOATS(5, 9));
  OK(oplane_op_reduce_min(rows, next()));
  HOLDS(apply(x), FLOATS(1, 2));
  DLTensor places = tensor(I64, INTS(7, 7), SHAPE(2));
  OK(oplane_op_arg_max(rows, next()));
  OK(run(op, OPLANE_FORWARD, &x, 1, &places, 1));
  HOLDS(places, INTS(1, 2));
  OK(oplane_op_arg_min(rows, next()));
  OK(run(op, OPLANE_FORWARD, &x, 1, &places, 1));
  HOLDS(places, INTS(0, 1));
}

static void softmax_and_norms(void) {
  OK(oplane_op_softmax(STRUCT(OplaneAxisAttrs, .axis = 1), next()));
  HOLDS(apply(f32(FLOATS(9, 9), SHAPE(1, 2))), FLOATS(0.5, 0.5));
  OK(oplane_op_log_softmax(STRUCT(OplaneAxisAttrs, .axis = -1), next()));
  HOLDS(apply(f32(FLOATS(0, -200), SHAPE(2))), FLOATS(0, -200));
  DLTensor x = f32(FLOATS(1, 3, 8, 4), SHAPE(1, 4)), w = f32(FLOATS(1, 2, 3, 4), SHAPE(4));
  DLTensor y = out(0, SHAPE(1, 4)), dw = out(1, SHAPE(4));
  double zero = 0;
  OK(oplane_op_group_norm(STRUCT(OplaneNormAttrs, .groups = 2, .epsilon = &zero, .has_weight = 1),
                          next()));
  OK(run(op, OPLANE_FORWARD, TENSORS(x, w), &y, 1));
  HOLDS(y, FLOATS(-1, 2, 3, -4));
  OK(run(op, OPLANE_BACKWARD_RIGHT, TENSORS(x, x, w), &dw, 1));
  HOLDS(dw, FLOATS(-1, 3, 8, -4));
  OK(oplane_op_layer_norm(STRUCT(OplaneNormAttrs, .epsilon = &zero), next()));
  HOLDS(apply(f32(FLOATS(1, 3), SHAPE(2))), FLOATS(-1, 1));
  OK(oplane_op_rms_norm(STRUCT(OplaneNormAttrs, .epsilon = &zero), next()));
  HOLDS(apply(f32(FLOATS(2, -2), SHAPE(2))), FLOATS(1, -1));
  FAILS(oplane_op_rms_norm(STRUCT(OplaneNormAttrs, .groups = 2), next()), ARGUMENT, "group norm");
}

static void gather_and_resize(void) {
  DLTensor table = f32(FLOATS(1, 2, 3), SHAPE(3)), y = out(0, SHAPE(2));
  OK(oplane_op_gather(STRUCT(OplaneAxisAttrs, .axis = 0), next()));
  OK(run(op, OPLANE_FORWARD, TENSORS(table, tensor(I64, INTS(-1, 0), SHAPE(2))), &y, 1));
  FAILS(run(op, OPLANE_FORWARD, TENSORS(table, tensor(I64, INTS(1, 3), SHAPE(2))), &y, 1), ARGUMENT,
        "is 3");
  HOLDS(y, FLOATS(3, 1));
  DLTensor x = f32(FLOATS(56, 0, 0, 0), SHAPE(1, 1, 4));
  OK(oplane_op_resize(STRUCT(OplaneResizeAttrs, .count = 1, .sizes = INTS(2), .antialias = 1,
                             .exclude_outside = &(int32_t){0}), next()));
  HOLDS(apply(x), FLOATS(28, 0));
  OK(oplane_op_resize(STRUCT(OplaneResizeAttrs, .count = 1, .scales = &(double){1.5},
                             .mode = OPLANE_RESIZE_FLOOR, .coordinates = OPLANE_ASYMMETRIC), next()));
  HOLDS(apply(x), FLOATS(56, 56, 0, 0, 0, 0));
  FAILS(oplane_op_resize(STRUCT(OplaneResizeAttrs, .count = 1), next()), ARGUMENT, "sizes or");
}

int main(void) {
  RUN_TEST(pad_modes);
  RUN_TEST(pad_axes_crop_and_exact_value);
  RUN_TEST(concat_and_split);
  RUN_TEST(transpose);
  RUN_TEST(avg_pool);
  RUN_TEST(max_pool);
  RUN_TEST(adaptive_avg_pool);
  RUN_TEST(adaptive_max_pool);
  RUN_TEST(optional_scratch_is_used_and_changes_no_result);
  RUN_TEST(arithmetic);
  RUN_TEST(in_place_over_either_operand);
  RUN_TEST(cast);
  RUN_TEST(elementwise);
  RUN_TEST(reductions);
  RUN_TEST(softmax_and_norms);
  RUN_TEST(gather_and_resize);
  RUN_TEST(every_dtype);
  RUN_TEST(strides_offsets_and_empty_tensors);
  RUN_TEST(many_inputs);
  oplane_op_destroy(op);
}
