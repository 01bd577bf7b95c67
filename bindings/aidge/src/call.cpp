#include "call.hpp"

#include <algorithm>
#include <tuple>

namespace oplane_aidge {
namespace {

void check(OplaneStatus status) {
  if (status == OPLANE_ERROR_DTYPE) throw Unsupported(oplane_last_error());
  if (status != OPLANE_OK) throw std::runtime_error(oplane_last_error());
}

template <class Struct>
Struct defaults() {
  Struct value{};
  value.struct_size = sizeof value;
  return value;
}

const int64_t *orNull(const Ints &list) { return list.empty() ? nullptr : list.data(); }

OplaneStatus createOp(const Call &call, OplaneOp **result) {
  const Attributes &op = call.op;
  switch (op.kind) {
    case Kind::Pad: {
      auto attrs = defaults<OplanePadAttrs>();
      attrs.count = op.axes.size();
      attrs.axes = orNull(op.axes);
      attrs.before = orNull(op.before);
      attrs.after = orNull(op.after);
      attrs.mode = op.mode;
      attrs.value = &op.fill;
      attrs.value_dtype = call.outputs.front().dtype;
      return oplane_op_pad(&attrs, result);
    }
    case Kind::Concat: {
      auto attrs = defaults<OplaneConcatAttrs>();
      attrs.axis = op.axis;
      return oplane_op_concat(&attrs, result);
    }
    case Kind::Split: {
      auto attrs = defaults<OplaneSplitAttrs>();
      attrs.axis = op.axis;
      attrs.count = op.sizes.size();
      attrs.sizes = orNull(op.sizes);
      return oplane_op_split(&attrs, result);
    }
    case Kind::Transpose: {
      auto attrs = defaults<OplaneTransposeAttrs>();
      attrs.count = op.axes.size();
      attrs.perm = orNull(op.axes);
      return oplane_op_transpose(&attrs, result);
    }
    case Kind::AvgPool:
    case Kind::MaxPool: {
      auto attrs = defaults<OplanePoolAttrs>();
      attrs.count = op.kernel.size();
      attrs.kernel = orNull(op.kernel);
      attrs.strides = orNull(op.strides);
      attrs.dilations = orNull(op.dilations);
      attrs.before = orNull(op.before);
      attrs.after = orNull(op.after);
      attrs.ceil_mode = op.ceilMode;
      attrs.channels_last = op.channelsLast;
      attrs.rounding = op.rounding;
      attrs.indices = op.indices;
      return (op.kind == Kind::AvgPool ? oplane_op_avg_pool : oplane_op_max_pool)(&attrs, result);
    }
    case Kind::Cast: return oplane_op_cast(result);
    case Kind::Add: return oplane_op_add(result);
    case Kind::Sub: return oplane_op_sub(result);
    case Kind::Mul: return oplane_op_mul(result);
    case Kind::Div: return oplane_op_div(result);
  }
  throw std::logic_error("unknown kind of operator");
}

std::vector<DLTensor> toDLPack(const std::vector<View> &views) {
  std::vector<DLTensor> tensors;
  tensors.reserve(views.size());
  for (const View &view : views) {
    // DLPack's lists are not const, but planning and running only read them.
    tensors.push_back({view.data, {kDLCPU, 0}, static_cast<int32_t>(view.shape.size()), view.dtype,
                       const_cast<int64_t *>(view.shape.data()),
                       const_cast<int64_t *>(view.strides.data()), 0});
  }
  return tensors;
}

bool sameLayouts(const std::vector<View> &a, const std::vector<View> &b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const View &x, const View &y) {
    return std::tie(x.dtype.code, x.dtype.bits, x.shape, x.strides) ==
           std::tie(y.dtype.code, y.dtype.bits, y.shape, y.strides);
  });
}

bool samePlan(const Call &a, const Call &b) {
  const auto fields = [](const Attributes &op) {
    // The binding stops compiling if a field is added and left out here.
    const auto &[kind, axis, axes, before, after, sizes, kernel, strides, dilations, fill, mode,
                 rounding, indices, ceilMode, channelsLast] = op;
    return std::tie(kind, axis, axes, before, after, sizes, kernel, strides, dilations, fill, mode,
                    rounding, indices, ceilMode, channelsLast);
  };
  return fields(a.op) == fields(b.op) && a.pass == b.pass && sameLayouts(a.inputs, b.inputs) &&
         sameLayouts(a.outputs, b.outputs);
}

}  // namespace

void View::narrow(size_t axis, int64_t start, int64_t length) {
  if (data) data += start * strides[axis] * (dtype.bits / 8);
  shape[axis] = length;
}

bool hasKernel(Kind kind, DLDataType input, DLDataType output) {
  // Every kind takes one element in three axes to the same.
  Attributes op{kind};
  if (kind == Kind::Pad) op.axes = op.before = op.after = {0};
  op.sizes = {1};
  const auto one = [](DLDataType dtype) { return View{nullptr, dtype, {1, 1, 1}, {1, 1, 1}}; };
  const std::vector<View> inputs(isArithmetic(kind) ? 2 : 1, one(input));
  try {
    return PlanCache().prepare({op, OPLANE_FORWARD, inputs, {one(output)}});
  } catch (const Unsupported &) {
    return false;
  }
}

bool PlanCache::prepare(const Call &call) {
  if (mPlan && samePlan(call, mPlanned)) return false;
  mPlan.reset();
  OplaneOp *op;
  check(createOp(call, &op));
  const std::unique_ptr<OplaneOp, decltype(&oplane_op_destroy)> owner(op, oplane_op_destroy);
  const auto inputs = toDLPack(call.inputs), outputs = toDLPack(call.outputs);
  OplanePlan *plan;
  check(oplane_plan_create(op, call.pass, inputs.data(), inputs.size(), outputs.data(),
                           outputs.size(), nullptr, &plan));
  mPlanned = call;
  mPlan.reset(plan);
  return true;
}

size_t PlanCache::protectedElements(size_t input) const {
  size_t elements;
  check(oplane_plan_protected(mPlan.get(), input, &elements));
  return elements;
}

void PlanCache::run(const Call &call) {
  mScratch.resize(oplane_plan_useful_scratch_bytes(mPlan.get()));
  auto options = defaults<OplaneRunOptions>();
  options.scratch = mScratch.data();
  options.scratch_bytes = mScratch.size();
  options.flags = call.pass == OPLANE_FORWARD ? 0 : OPLANE_RUN_ACCUMULATE;
  const auto inputs = toDLPack(call.inputs), outputs = toDLPack(call.outputs);
  check(oplane_plan_run(mPlan.get(), inputs.data(), inputs.size(), outputs.data(), outputs.size(),
                        &options));
}

}  // namespace oplane_aidge
