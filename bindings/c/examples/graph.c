// Plans relu(x * 0.5 + bias) as one graph, and runs it over x.
#include <oplane.h>
#include <stdio.h>
#include <stdlib.h>

static void check(OplaneStatus status) {
  if (status != OPLANE_OK) {
    fprintf(stderr, "%s\n", oplane_last_error());
    exit(1);
  }
}

// Adds a forward step with one result, and frees its operator, which the graph does not need.
static OplaneValue step(OplaneGraph *graph, OplaneStatus (*make)(OplaneOp **),
                        const OplaneValue *inputs, size_t count) {
  OplaneOp *op;
  OplaneValue result;
  check(make(&op));
  check(oplane_graph_apply(graph, op, OPLANE_FORWARD, inputs, count, NULL, &result, 1));
  oplane_op_destroy(op);
  return result;
}

int main(void) {
  float data[] = {-8, -2, 4, 6}, offsets[] = {1, 2};
  int64_t x_shape[] = {2, 2}, bias_shape[] = {2};
  DLDataType f32 = {kDLFloat, 32, 1};
  DLTensor inputs[] = {{data, {kDLCPU, 0}, 2, f32, x_shape, NULL, 0},
                       {offsets, {kDLCPU, 0}, 1, f32, bias_shape, NULL, 0}};

  OplaneGraph *graph;
  OplaneValue x, bias, half;
  check(oplane_graph_create(&graph));
  check(oplane_graph_input(graph, &inputs[0], &x));
  check(oplane_graph_input(graph, &inputs[1], &bias));
  check(oplane_graph_scalar(graph, f32, 0.5, &half));
  OplaneValue y = step(graph, oplane_op_mul, (OplaneValue[]){x, half}, 2);
  y = step(graph, oplane_op_add, (OplaneValue[]){y, bias}, 2);
  y = step(graph, oplane_op_relu, &y, 1);

  OplanePlan *plan;
  check(oplane_graph_plan(graph, &y, &inputs[0], 1, SIZE_MAX, NULL, &plan));
  oplane_graph_destroy(graph);
  puts(oplane_plan_describe(plan));

  size_t bytes = oplane_plan_scratch_bytes(plan);
  OplaneRunOptions options = {sizeof options, malloc(bytes), bytes, 0};
  if (oplane_plan_may_overwrite(plan, 0, 0)) {
    check(oplane_plan_run(plan, inputs, 2, &inputs[0], 1, &options));
  }
  printf("y = %g %g %g %g\n", data[0], data[1], data[2], data[3]);
  free(options.scratch);
  oplane_plan_destroy(plan);
  return 0;
}
