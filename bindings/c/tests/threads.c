// The host's parallel-for is used and cannot change a result, and messages belong to one thread.
#include <pthread.h>

#include "support.h"

enum { THREADS = 3, LENGTH = 1 << 22 };
static float dy_data[LENGTH], dx_data[LENGTH];

typedef struct {
  OplaneWork work;
  void *closure;
  size_t worker;
} Share;

static void *run_share(void *share) {
  const Share *own = share;
  own->work(own->closure, own->worker);
  return NULL;
}

static void on_threads(void *calls, size_t workers, OplaneWork work, void *closure) {
  pthread_t threads[THREADS];
  Share shares[THREADS];
  ++*(int *)calls;
  CHECK(workers <= THREADS);
  for (size_t i = 0; i < workers; i++) {
    shares[i] = (Share){work, closure, i};
    CHECK(pthread_create(&threads[i], NULL, run_share, &shares[i]) == 0);
  }
  for (size_t i = 0; i < workers; i++) pthread_join(threads[i], NULL);
}

static void never(void *calls, size_t workers, OplaneWork work, void *closure) {
  (void)workers, (void)work, (void)closure;
  ++*(int *)calls;
}

static void twice(void *calls, size_t workers, OplaneWork work, void *closure) {
  on_threads(calls, workers, work, closure);
  on_threads(calls, workers, work, closure);
}

// Accumulating shows a task that ran twice as well as one that never ran.
static void any_parallel_for_gives_the_same_result(void) {
  const OplaneParallelFor hosts[] = {on_threads, never, twice};
  DLTensor dy = f32(dy_data, SHAPE(LENGTH)), dx = f32(dx_data, SHAPE(LENGTH));
  for (size_t host = 0; host < 3; host++) {
    for (int i = 0; i < LENGTH; i++) dy_data[i] = (float)i, dx_data[i] = 1;
    int calls = 0;
    OplaneOp *cast;
    OplanePlan *plan;
    OK(oplane_op_cast(&cast));
    OplanePlanOptions *options =
        STRUCT(OplanePlanOptions, .parallel_for = hosts[host], .pool = &calls);
    FAILS(oplane_plan_create(cast, OPLANE_BACKWARD, &dy, 1, &dx, 1, options, &plan), ARGUMENT,
          "threads is 0");
    options->threads = THREADS;
    OK(oplane_plan_create(cast, OPLANE_BACKWARD, &dy, 1, &dx, 1, options, &plan));
    oplane_op_destroy(cast);
    OK(oplane_plan_run(plan, &dy, 1, &dx, 1,
                       STRUCT(OplaneRunOptions, .flags = OPLANE_RUN_ACCUMULATE)));
    CHECK(calls > 0);
    for (int i = 0; i < LENGTH; i++) CHECK(dx_data[i] == (float)(i + 1));
    oplane_plan_destroy(plan);
  }
}

static void *fail_elsewhere(void *unused) {
  CHECK(*oplane_last_error() == 0);
  FAILS(oplane_plan_run(NULL, NULL, 0, NULL, 0, NULL), ARGUMENT, "plan");
  return unused;
}

static void messages_are_per_thread(void) {
  pthread_t thread;
  FAILS(oplane_op_add(NULL), ARGUMENT, "result");
  CHECK(pthread_create(&thread, NULL, fail_elsewhere, NULL) == 0);
  pthread_join(thread, NULL);
  CHECK(strstr(oplane_last_error(), "result") != NULL);
}

int main(void) {
  RUN_TEST(any_parallel_for_gives_the_same_result);
  RUN_TEST(messages_are_per_thread);
}
