// Average pooling, forward and backward. This file is both C99 and C++11.
#include <oplane.h>
#include <stdio.h>
#include <stdlib.h>

static void check(OplaneStatus status) {
  if (status != OPLANE_OK) {
    fprintf(stderr, "oplane: %s\n", oplane_last_error());
    exit(1);
  }
}

static DLTensor image(float *data, int64_t *shape) {
  DLTensor tensor = {data, {kDLCPU, 0}, 4, {kDLFloat, 32, 1}, shape, NULL, 0};
  return tensor;
}

int main(void) {
  const int64_t two[] = {2, 2};
  OplanePoolAttrs attrs = {sizeof attrs};
  attrs.count = 2;
  attrs.kernel = two;
  attrs.strides = two;
  OplaneOp *pool;
  check(oplane_op_avg_pool(&attrs, &pool));

  float x_data[] = {1, 2, 3, 4, 5, 6, 7, 8}, y_data[2];
  int64_t x_shape[] = {1, 1, 2, 4}, y_shape[4];
  DLTensor x = image(x_data, x_shape), y = image(y_data, y_shape);
  check(oplane_op_infer_shapes(pool, &x, 1, &y, 1));

  OplanePlan *forward;
  check(oplane_plan_create(pool, OPLANE_FORWARD, &x, 1, &y, 1, NULL, &forward));
  check(oplane_plan_run(forward, &x, 1, &y, 1, NULL));
  printf("%s\ny = %g %g\n", oplane_plan_describe(forward), y_data[0], y_data[1]);

  // Add the input's gradient to what dx already holds.
  float dy_data[] = {4, 8}, dx_data[8] = {10};
  DLTensor dy = image(dy_data, y_shape), dx = image(dx_data, x_shape);
  OplaneRunOptions options = {sizeof options};
  options.flags = OPLANE_RUN_ACCUMULATE;
  OplanePlan *backward;
  check(oplane_plan_create(pool, OPLANE_BACKWARD, &dy, 1, &dx, 1, NULL, &backward));
  check(oplane_plan_run(backward, &dy, 1, &dx, 1, &options));
  printf("dx = %g %g %g %g ...\n", dx_data[0], dx_data[1], dx_data[2], dx_data[3]);

  oplane_plan_destroy(backward);
  oplane_plan_destroy(forward);
  oplane_op_destroy(pool);
  return 0;
}
