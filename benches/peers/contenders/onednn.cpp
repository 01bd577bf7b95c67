// Plans oneDNN primitives over NumPy's buffers, for onednn.py. A planner gives null if oneDNN refuses.
#include <dnnl.hpp>
#include <omp.h>

using namespace dnnl;

static engine cpu(engine::kind::cpu, 0);
static stream queue(cpu);

struct Strided {
  void *data;
  int64_t data_type, rank, dims[8], strides[8];

  memory::desc desc() const {
    return {{dims, dims + rank}, memory::data_type(data_type), memory::dims(strides, strides + rank)};
  }
  memory bound() const { return {desc(), cpu, data}; }
};

struct Job {
  primitive kernel;
  std::unordered_map<int, memory> arguments;
};

extern "C" {

const dnnl_version_t *version() { return dnnl_version(); }

void set_threads(int threads) { omp_set_num_threads(threads); }

void run(const Job *job) { job->kernel.execute(queue, job->arguments); }

// The arrays are the input and the output.
Job *plan_reorder(const Strided *arrays) try {
  memory from = arrays[0].bound(), to = arrays[1].bound();
  return new Job{reorder(from, to), {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}}};
} catch (const error &) {
  return nullptr;
}

// The arrays are the two operands and the output.
Job *plan_binary(const Strided *arrays, int which) try {
  const algorithm algorithms[] = {algorithm::binary_add, algorithm::binary_sub,
                                  algorithm::binary_mul, algorithm::binary_div};
  const Strided &a = arrays[0], &b = arrays[1], &y = arrays[2];
  return new Job{binary({cpu, algorithms[which], a.desc(), b.desc(), y.desc()}),
                 {{DNNL_ARG_SRC_0, a.bound()}, {DNNL_ARG_SRC_1, b.bound()}, {DNNL_ARG_DST, y.bound()}}};
} catch (const error &) {
  return nullptr;
}

// The arrays are the output and `count` inputs.
Job *plan_concat(const Strided *arrays, int count, int axis) try {
  std::unordered_map<int, memory> arguments{{DNNL_ARG_DST, arrays[0].bound()}};
  std::vector<memory::desc> inputs;
  for (int index = 0; index < count; index++) {
    inputs.push_back(arrays[index + 1].desc());
    arguments[DNNL_ARG_MULTIPLE_SRC + index] = arrays[index + 1].bound();
  }
  return new Job{concat({cpu, arrays[0].desc(), axis, inputs}), arguments};
} catch (const error &) {
  return nullptr;
}

// The arrays are the input and the output or, going backward, the input and the gradients of the
// output and of the input. The window lists the kernel, the strides, the pads before and those after.
Job *plan_pool(const Strided *arrays, const int64_t *window, int which, int backward) try {
  const algorithm algorithms[] = {algorithm::pooling_avg_exclude_padding,
                                  algorithm::pooling_avg_include_padding, algorithm::pooling_max};
  const Strided &x = arrays[0], &y = arrays[1];
  const int64_t rank = x.rank - 2;
  auto list = [&](int n) { return memory::dims(window + n * rank, window + (n + 1) * rank); };
  memory::dims kernel = list(0), strides = list(1), before = list(2), after = list(3), gaps(rank, 0);
  prop_kind kind = backward ? prop_kind::forward_training : prop_kind::forward_inference;
  pooling_forward::primitive_desc forward(cpu, kind, algorithms[which], x.desc(), y.desc(), strides,
                                          kernel, gaps, before, after);
  if (!backward) {
    return new Job{pooling_forward(forward), {{DNNL_ARG_SRC, x.bound()}, {DNNL_ARG_DST, y.bound()}}};
  }
  // The forward pass records where the maxima are.
  memory workspace(forward.workspace_desc(), cpu), unused(y.desc(), cpu);
  pooling_forward(forward).execute(
      queue, {{DNNL_ARG_SRC, x.bound()}, {DNNL_ARG_DST, unused}, {DNNL_ARG_WORKSPACE, workspace}});
  queue.wait();
  return new Job{pooling_backward({cpu, algorithms[which], x.desc(), y.desc(), strides, kernel, gaps,
                                   before, after, forward}),
                 {{DNNL_ARG_DIFF_SRC, arrays[2].bound()},
                  {DNNL_ARG_DIFF_DST, y.bound()},
                  {DNNL_ARG_WORKSPACE, workspace}}};
} catch (const error &) {
  return nullptr;
}
}
