// Graphs: views, steps with several results, runs in place, caps and bad input.
#include "support.h"

static OplaneGraph *graph;
static OplaneOp *mul, *add;

static OplaneValue input(DLTensor like) {
  OplaneValue value;
  OK(oplane_graph_input(graph, &like, &value));
  return value;
}

static OplaneValue binary(OplaneOp *op, OplaneValue a, OplaneValue b) {
  OK(oplane_graph_apply(graph, op, OPLANE_FORWARD, (OplaneValue[]){a, b}, 2, NULL, &a, 1));
  return a;
}

static void restart(void) {
  oplane_graph_destroy(graph);
  OK(oplane_graph_create(&graph));
}

static OplaneStatus run_graph(OplaneValue *values, DLTensor *inputs, size_t input_count,
                              DLTensor *outputs, size_t output_count) {
  OplanePlan *plan;
  char scratch[1024];
  OK(oplane_graph_plan(graph, values, outputs, output_count, sizeof scratch, NULL, &plan));
  OplaneRunOptions options = {sizeof options, scratch, sizeof scratch, 0};
  OplaneStatus status = oplane_plan_run(plan, inputs, input_count, outputs, output_count, &options);
  oplane_plan_destroy(plan);
  return status;
}

static void views(void) {
  restart();
  DLTensor x = f32(FLOATS(1, 2, 3, 4, 5, 6), SHAPE(6)), y = f32((float[8]){0}, SHAPE(0, 0, 0, 0));
  OplaneValue value = input(x);
  OK(oplane_graph_reshape(graph, binary(mul, value, value), SHAPE(2, 3), &value));
  OK(oplane_graph_slice(graph, value, -1, 0, 3, -2, &value));
  OK(oplane_graph_permute(graph, value, SHAPE(1, 0), &value));
  OK(oplane_graph_broadcast(graph, value, SHAPE(2, 2, 2), &value));
  y.dtype = I64;
  OK(oplane_graph_infer(graph, value, &y));
  CHECK(y.ndim == 3 && y.shape[2] == 2 && y.dtype.code == kDLFloat && y.dtype.bits == 32);
  OK(run_graph(&value, &x, 1, &y, 1));
  HOLDS(y, FLOATS(9, 36, 1, 16, 9, 36, 1, 16));
}

static void gradients(void) {
  restart();
  DLTensor inputs[] = {f32(FLOATS(1, 2, 3, 4), SHAPE(2, 2)), f32(FLOATS(10, 20), SHAPE(2))};
  DLTensor outputs[] = {f32((float[4]){0}, SHAPE(2, 2)), f32((float[2]){0}, SHAPE(2))};
  OplaneValue a = input(inputs[0]), b = input(inputs[1]), results[2];
  OplaneValue given[] = {binary(add, a, a), a, b};
  OK(oplane_graph_apply(graph, mul, OPLANE_BACKWARD, given, 3, outputs, results, 2));
  OK(run_graph(results, inputs, 2, outputs, 2));
  HOLDS(outputs[0], FLOATS(20, 80, 60, 160));
  HOLDS(outputs[1], FLOATS(20, 40));
}

static void several_outputs_in_place(void) {
  restart();
  DLTensor both[] = {f32(FLOATS(1, 2), SHAPE(2)), f32(FLOATS(10, 20), SHAPE(2))};
  OplaneValue a = input(both[0]), b = input(both[1]);
  OplaneValue results[2] = {binary(add, a, b)};
  results[1] = binary(mul, b, b);
  FAILS(run_graph(results, both, 2, TENSORS(both[1], both[0])), LAYOUT, "overlaps");
  OK(run_graph(results, both, 2, both, 2));
  HOLDS(both[0], FLOATS(11, 22));
  HOLDS(both[1], FLOATS(100, 400));
}

static void bad_input(void) {
  restart();
  DLTensor x = f32(NULL, SHAPE(4)), other = f32(NULL, SHAPE(3));
  OplaneValue pair[] = {input(x), input(other)}, value = 77;
  OplanePlan *plan;
  FAILS(oplane_graph_apply(graph, add, OPLANE_FORWARD, pair, 2, NULL, &value, 1), SHAPE, "Add");
  FAILS(oplane_graph_apply(graph, add, OPLANE_BACKWARD, pair, 2, NULL, &value, 1), ARGUMENT, "null");
  FAILS(oplane_graph_apply(graph, NULL, OPLANE_FORWARD, pair, 2, NULL, &value, 1), ARGUMENT, "op");
  FAILS(oplane_graph_reshape(graph, 1000, SHAPE(4), &value), ARGUMENT, "no value 1000");
  FAILS(oplane_graph_reshape(graph, pair[0], SHAPE(-4), &value), ARGUMENT, "shape cannot be -4");
  FAILS(oplane_graph_slice(graph, pair[0], 0, 0, 4, 0, &value), ARGUMENT, "step");
  FAILS(oplane_graph_scalar(graph, I64, 0.5, &value), ARGUMENT, "cannot hold");
  FAILS(oplane_graph_input(NULL, &x, &value), ARGUMENT, "graph");
  FAILS(oplane_graph_plan(graph, pair, &other, 1, SIZE_MAX, NULL, &plan), SHAPE, "output 0");
  CHECK(value == 77 && plan == NULL && !oplane_plan_may_overwrite(NULL, 0, 0));

  OK(oplane_graph_slice(graph, binary(mul, pair[0], pair[0]), 0, 0, 4, -1, &value));
  value = binary(add, value, pair[0]);
  FAILS(oplane_graph_plan(graph, &value, &x, 1, 0, NULL, &plan), MEMORY, "the least");
  OK(oplane_graph_plan(graph, &value, &x, 1, SIZE_MAX, NULL, &plan));
  oplane_plan_destroy(plan);
}

int main(void) {
  OK(oplane_op_mul(&mul));
  OK(oplane_op_add(&add));
  RUN_TEST(views);
  RUN_TEST(gradients);
  RUN_TEST(several_outputs_in_place);
  RUN_TEST(bad_input);
  oplane_graph_destroy(graph);
  oplane_op_destroy(mul);
  oplane_op_destroy(add);
}
