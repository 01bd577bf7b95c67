// A call to oplane as a value, and the plan that is kept for it. Nothing here knows of Aidge.
#pragma once

#include <oplane.h>

#include <memory>
#include <stdexcept>
#include <vector>

namespace oplane_aidge {

using Ints = std::vector<int64_t>;

// The node is valid, but oplane cannot honour its attributes or dtypes.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Borrowed memory.
struct View {
  char *data;
  DLDataType dtype;
  Ints shape, strides;
  // Set if the elements are converted from an attribute, so that nothing else holds them.
  std::shared_ptr<void> owner{};

  // Keeps `length` elements of `axis`, from `start`.
  void narrow(size_t axis, int64_t start, int64_t length);
};

enum class Kind {
  Pad, Concat, Split, Transpose, AvgPool, MaxPool, Cast, Elementwise, LeakyRelu, Clip, Where,
  ReduceSum, ReduceMean, ReduceMax, ReduceMin, ArgMax, Softmax, LogSoftmax, LayerNorm, GroupNorm,
  Gather, Resize
};

inline bool isElementwise(Kind kind) {
  return kind == Kind::Elementwise || kind == Kind::LeakyRelu || kind == Kind::Clip || kind == Kind::Where;
}

// Makes an elementwise operator that has no attributes.
using Formula = OplaneStatus (*)(OplaneOp **);

// An operator. Each kind reads the fields that its struct in oplane.h has.
struct Attributes {
  Kind kind = Kind::Cast;
  int64_t axis = 0;
  Ints axes{}, before{}, after{}, sizes{}, kernel{}, strides{}, dilations{};
  // The bits of Pad's fill value, which has the output's dtype.
  uint64_t fill = 0;
  int32_t mode = 0, rounding = 0, indices = 0;
  bool ceilMode = false, channelsLast = false;
  Formula formula = nullptr;
  // LeakyRelu's slope, a norm's epsilon, or Resize's cubic coefficient.
  double coefficient = 0;
  int32_t coordinates = 0, excludeOutside = 0;
  bool keepDims = false, antialias = false;
  // Inputs of oplane's operator that are attributes of Aidge's. They follow the others.
  std::vector<View> operands{};
};

struct Call {
  Attributes op;
  OplanePass pass = OPLANE_FORWARD;
  std::vector<View> inputs, outputs;
};

// DLPack before 0.8 has no name for it.
inline constexpr DLDataType kBool{6, 8, 1};

// Whether a kernel is registered for this operator, with so many data inputs, and these dtypes.
bool hasKernel(Kind kind, Formula formula, size_t inputs, DLDataType input, DLDataType output);

// Keeps the plan of the latest call, and remakes it when anything but the addresses changes.
class PlanCache {
 public:
  // Returns whether it made a plan. Throws Unsupported if there is no kernel for the dtypes.
  bool prepare(const Call &call);
  // The headroom that the prepared call's output needs over an input, in elements.
  size_t protectedElements(size_t input) const;
  // Runs the call that was prepared. A backward pass accumulates.
  void run(const Call &call);

 private:
  Call mPlanned;
  std::unique_ptr<OplanePlan, decltype(&oplane_plan_destroy)> mPlan{nullptr, oplane_plan_destroy};
  std::vector<char> mScratch;
};

}  // namespace oplane_aidge
