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

OplaneStatus reduction(decltype(&oplane_op_reduce_sum) create, const Attributes &op, OplaneOp **result) {
  auto attrs = defaults<OplaneReduceAttrs>();
  attrs.count = op.axes.size();
  attrs.axes = orNull(op.axes);
  attrs.keep_dims = op.keepDims;
  attrs.rounding = op.rounding;
  return create(&attrs, result);
}

OplaneStatus alongAxis(decltype(&oplane_op_softmax) create, const Attributes &op, OplaneOp **result) {
  auto attrs = defaults<OplaneAxisAttrs>();
  attrs.axis = op.axis;
  return create(&attrs, result);
}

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
    case Kind::Elementwise: return op.formula(result);
    case Kind::LeakyRelu: return oplane_op_leaky_relu(op.coefficient, result);
    case Kind::Clip: return oplane_op_clip(result);
    case Kind::Where: return oplane_op_where(result);
    case Kind::ReduceSum: return reduction(oplane_op_reduce_sum, op, result);
    case Kind::ReduceMean: return reduction(oplane_op_reduce_mean, op, result);
    case Kind::ReduceMax: return reduction(oplane_op_reduce_max, op, result);
    case Kind::ReduceMin: return reduction(oplane_op_reduce_min, op, result);
    case Kind::ArgMax: return reduction(oplane_op_arg_max, op, result);
    case Kind::Softmax: return alongAxis(oplane_op_softmax, op, result);
    case Kind::LogSoftmax: return alongAxis(oplane_op_log_softmax, op, result);
    case Kind::Gather: return alongAxis(oplane_op_gather, op, result);
    case Kind::LayerNorm:
    case Kind::GroupNorm: {
      auto attrs = defaults<OplaneNormAttrs>();
      attrs.count = op.axes.size();
      attrs.axes = orNull(op.axes);
      attrs.groups = op.kind == Kind::GroupNorm ? op.sizes.front() : 0;
      attrs.epsilon = &op.coefficient;
      attrs.has_weight = attrs.has_bias = 1;
      attrs.channels_last = op.channelsLast;
      return (op.kind == Kind::LayerNorm ? oplane_op_layer_norm : oplane_op_group_norm)(&attrs, result);
    }
    case Kind::Resize: {
      auto attrs = defaults<OplaneResizeAttrs>();
      attrs.count = op.sizes.size();
      attrs.sizes = orNull(op.sizes);
      attrs.cubic_coefficient = &op.coefficient;
      attrs.exclude_outside = &op.excludeOutside;
      attrs.mode = op.mode;
      attrs.coordinates = op.coordinates;
      attrs.antialias = op.antialias;
      attrs.channels_last = op.channelsLast;
      return oplane_op_resize(&attrs, result);
    }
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
                 rounding, indices, ceilMode, channelsLast, formula, coefficient,
                 coordinates, excludeOutside, keepDims, antialias, operands] = op;
    // The operands are among the call's inputs.
    return std::tie(kind, axis, axes, before, after, sizes, kernel, strides, dilations, fill, mode,
                    rounding, indices, ceilMode, channelsLast, formula, coefficient,
                    coordinates, excludeOutside, keepDims, antialias);
  };
  return fields(a.op) == fields(b.op) && a.pass == b.pass && sameLayouts(a.inputs, b.inputs) &&
         sameLayouts(a.outputs, b.outputs);
}

}  // namespace

void View::narrow(size_t axis, int64_t start, int64_t length) {
  if (data) data += start * strides[axis] * (dtype.bits / 8);
  shape[axis] = length;
}

bool hasKernel(Kind kind, Formula formula, size_t count, DLDataType input, DLDataType output) {
  // Every kind takes one element in three axes to the same.
  Attributes op{kind};
  if (kind == Kind::Pad) op.axes = op.before = op.after = {0};
  if (kind == Kind::ArgMax) op.axes = {0};
  op.sizes = {1};
  op.formula = formula;
  op.keepDims = true;
  const auto one = [](DLDataType dtype, size_t rank = 3) {
    return View{nullptr, dtype, Ints(rank, 1), Ints(rank, 1)};
  };
  std::vector<View> inputs(kind == Kind::Clip ? 3 : kind == Kind::Concat ? 1 : count, one(input));
  if (kind == Kind::Where) inputs[0] = one(kBool);
  if (kind == Kind::Gather) inputs.push_back(one({kDLInt, 64, 1}, 1));
  if (kind == Kind::GroupNorm) inputs[1] = inputs[2] = one(input, 1);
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
