// What the C tests share. A failed check prints its place and ends the process.
#include <oplane.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
#define OK(call) CHECK((call) == OPLANE_OK)
#define FAILS(call, kind, text) \
  CHECK((call) == OPLANE_ERROR_##kind && strstr(oplane_last_error(), text))
#define RUN_TEST(test) (test(), printf("ok %s\n", #test))

#define INTS(...) ((int64_t[]){__VA_ARGS__})
#define FLOATS(...) ((float[]){__VA_ARGS__})
// These two expand to a pointer and a count.
#define SHAPE(...) INTS(__VA_ARGS__), sizeof INTS(__VA_ARGS__) / sizeof(int64_t)
#define TENSORS(...) \
  (DLTensor[]){__VA_ARGS__}, sizeof((DLTensor[]){__VA_ARGS__}) / sizeof(DLTensor)
#define STRUCT(type, ...) (&(type){.struct_size = sizeof(type), __VA_ARGS__})
#define HOLDS(tensor, values) CHECK(memcmp((tensor).data, values, sizeof values) == 0)

static const DLDataType F32 = {kDLFloat, 32, 1}, I64 = {kDLInt, 64, 1};

static inline void check(int holds, const char *text, const char *file, int line) {
  if (!holds) {
    fprintf(stderr, "%s:%d: failed: %s\nlast error: %s\n", file, line, text, oplane_last_error());
    exit(1);
  }
}

static inline DLTensor tensor(DLDataType dtype, void *data, int64_t *shape, size_t rank) {
  return (DLTensor){data, {kDLCPU, 0}, (int32_t)rank, dtype, shape, NULL, 0};
}

static inline DLTensor f32(float *data, int64_t *shape, size_t rank) {
  return tensor(F32, data, shape, rank);
}

// Plans and runs once, with whatever scratch memory the plan asks for.
static inline OplaneStatus run(const OplaneOp *op, OplanePass pass, const DLTensor *inputs,
                               size_t input_count, const DLTensor *outputs, size_t output_count) {
  OplanePlan *plan;
  OplaneStatus status =
      oplane_plan_create(op, pass, inputs, input_count, outputs, output_count, NULL, &plan);
  if (status != OPLANE_OK) {
    CHECK(plan == NULL);
    return status;
  }
  size_t bytes = oplane_plan_scratch_bytes(plan);
  OplaneRunOptions *options =
      STRUCT(OplaneRunOptions, .scratch = malloc(bytes), .scratch_bytes = bytes);
  status = oplane_plan_run(plan, inputs, input_count, outputs, output_count, options);
  free(options->scratch);
  oplane_plan_destroy(plan);
  return status;
}
