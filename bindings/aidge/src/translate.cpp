#include "translate.hpp"

#include <aidge/data/Tensor.hpp>
#include <set>

namespace oplane_aidge {
namespace {

using Aidge::DataType;
using Aidge::OperatorTensor;
using Aidge::Tensor;

DLDataType dtypeOf(const Tensor &tensor) {
  const auto found = dtypes().find(tensor.dtype());
  if (found == dtypes().end()) throw Unsupported(fmt::format("oplane has no dtype {}", tensor.dtype()));
  return found->second;
}

// A view with no address, which is enough to plan with.
View layoutOf(Tensor &tensor) {
  if (tensor.impl() && tensor.backend() != "cpu") {
    throw Unsupported(fmt::format("a tensor is on the backend \"{}\"", tensor.backend()));
  }
  const auto &dims = tensor.dims(), &strides = tensor.strides();
  View view{nullptr, dtypeOf(tensor), {dims.begin(), dims.end()}, {strides.begin(), strides.end()}};
  // Aidge gives a scalar one stride.
  view.strides.resize(dims.size());
  return view;
}

View gradientOf(Tensor &tensor) { return viewOf(*tensor.grad()); }

template <class Tensors>
std::vector<View> viewsOf(const Tensors &tensors, View (*view)(Tensor &)) {
  std::vector<View> views;
  for (const auto &tensor : tensors) views.push_back(view(*tensor));
  return views;
}

// Aidge pads a pooling's input with a node of its own, and `ignore_pads` marks that border. oplane
// gets the inside, and takes the border as padding that does not count.
void skipBorder(const Attributes &op, View &input, const View &output) {
  if (input.shape.size() != op.kernel.size() + 2 || output.shape.size() != input.shape.size()) return;
  for (size_t index = 0; index < op.kernel.size(); ++index) {
    const size_t axis = index + (op.channelsLast ? 1 : 2);
    const int64_t inside = input.shape[axis] - op.before[index] - op.after[index];
    if (inside <= 0) throw Unsupported("ignore_pads covers a whole axis");
    if (op.ceilMode && (output.shape[axis] - 1) * op.strides[index] >= op.before[index] + inside) {
      throw Unsupported("in ceil mode Aidge keeps a last window that starts beyond the input");
    }
    input.narrow(axis, op.before[index], inside);
  }
}

bool hasWindows(const Attributes &op) { return !op.kernel.empty(); }

Call forwardWith(const OperatorTensor &op, const Attributes &attributes, View (*view)(Tensor &)) {
  Call call{attributes, OPLANE_FORWARD, viewsOf(dataInputs(op), view), viewsOf(op.getOutputs(), view)};
  call.inputs.insert(call.inputs.end(), attributes.operands.begin(), attributes.operands.end());
  if (hasWindows(attributes)) skipBorder(attributes, call.inputs[0], call.outputs[0]);
  return call;
}

// What a backward pass reads besides the gradient.
std::vector<View> savedFor(const OperatorTensor &op, const Attributes &attributes) {
  switch (attributes.kind) {
    case Kind::Softmax:
    case Kind::LogSoftmax: return {viewOf(*op.getOutput(0))};
    case Kind::Pad:
    case Kind::Concat:
    case Kind::Split:
    case Kind::Transpose:
    case Kind::AvgPool:
    case Kind::Cast:
    case Kind::ReduceSum:
    case Kind::ReduceMean:
    case Kind::Resize: return {};
    default: return forwardCall(op, attributes).inputs;
  }
}

// One call per gradient, because the outputs of a single call cannot share memory.
std::vector<Call> oneCallPerGradient(const Call &whole) {
  std::vector<Call> calls;
  if (whole.op.kind != Kind::Concat) {
    OplanePass pass = OPLANE_BACKWARD_OF_INPUT << (whole.op.kind == Kind::Where);
    for (const View &gradient : whole.outputs) {
      calls.push_back({whole.op, pass, whole.inputs, {gradient}});
      pass <<= 1;
    }
    return calls;
  }
  // Validating it whole keeps the slices inside the gradient.
  PlanCache().prepare(whole);
  const size_t axis = whole.op.axis + (whole.op.axis < 0 ? whole.inputs[0].shape.size() : 0);
  int64_t start = 0;
  for (const View &gradient : whole.outputs) {
    View slice = whole.inputs[0];
    slice.narrow(axis, start, gradient.shape[axis]);
    start += gradient.shape[axis];
    calls.push_back({{Kind::Cast}, OPLANE_BACKWARD, {slice}, {gradient}});
  }
  return calls;
}

}  // namespace

View viewOf(Tensor &tensor) {
  View view = layoutOf(tensor);
  if (!tensor.impl()) throw std::runtime_error("a tensor has no backend, and so no data");
  if (tensor.size() > 0) view.data = static_cast<char *>(tensor.impl()->rawPtr(tensor.implOffset()));
  return view;
}

const std::map<DataType, DLDataType> &dtypes() {
  static const std::map<DataType, DLDataType> known = {
      {DataType::Float16, {kDLFloat, 16, 1}}, {DataType::Float32, {kDLFloat, 32, 1}},
      {DataType::Float64, {kDLFloat, 64, 1}}, {DataType::Int8, {kDLInt, 8, 1}},
      {DataType::Int16, {kDLInt, 16, 1}},     {DataType::Int32, {kDLInt, 32, 1}},
      {DataType::Int64, {kDLInt, 64, 1}},     {DataType::UInt8, {kDLUInt, 8, 1}},
      {DataType::UInt16, {kDLUInt, 16, 1}},   {DataType::UInt32, {kDLUInt, 32, 1}},
      {DataType::UInt64, {kDLUInt, 64, 1}},   {DataType::Boolean, kBool}};
  return known;
}

std::vector<Tensor *> dataInputs(const OperatorTensor &op) {
  std::vector<Tensor *> inputs;
  for (Aidge::IOIndex_t index = 0; index < op.nbInputs(); ++index) {
    if (op.inputCategory(index) == Aidge::InputCategory::OptionalAttr) continue;
    if (!op.getInput(index)) throw std::runtime_error(fmt::format("input {} is missing", index));
    inputs.push_back(op.getInput(index).get());
  }
  return inputs;
}

std::vector<Tensor *> differentiatedInputs(const OperatorTensor &op) {
  std::vector<Tensor *> inputs = dataInputs(op);
  // Where's condition.
  if (op.inputCategory(0) == Aidge::InputCategory::Attr) inputs.erase(inputs.begin());
  return inputs;
}

size_t dataInputCount(const OperatorTensor &op) {
  size_t count = 0;
  for (Aidge::IOIndex_t index = 0; index < op.nbInputs(); ++index) {
    count += op.inputCategory(index) != Aidge::InputCategory::OptionalAttr;
  }
  return count;
}

void probe(const OperatorTensor &op, const Attributes &attributes) {
  const DLDataType output = layoutOf(*op.getOutput(0)).dtype;
  bool shapesKnown = !op.getOutput(0)->isUndefined();
  for (Aidge::IOIndex_t index = 0; index < op.nbInputs(); ++index) {
    if (op.inputCategory(index) == Aidge::InputCategory::OptionalAttr) continue;
    const auto &input = op.getInput(index);
    shapesKnown = shapesKnown && input && !input->isUndefined();
    // An input with no backend is a placeholder, whose dtype means nothing yet.
    if (!input || !input->impl() || op.inputCategory(index) == Aidge::InputCategory::Attr) continue;
    if (!hasKernel(attributes.kind, attributes.formula, dataInputCount(op), layoutOf(*input).dtype, output)) {
      throw Unsupported(oplane_last_error());
    }
  }
  if (shapesKnown) PlanCache().prepare(forwardLayouts(op, attributes));
}

Call forwardLayouts(const OperatorTensor &op, const Attributes &attributes) {
  return forwardWith(op, attributes, layoutOf);
}

Call forwardCall(const OperatorTensor &op, const Attributes &attributes) {
  return forwardWith(op, attributes, viewOf);
}

std::vector<Call> backwardCalls(const OperatorTensor &op, const Attributes &attributes) {
  const Formula formula = attributes.formula;
  const bool isStepped = formula == oplane_op_floor || formula == oplane_op_ceil || formula == oplane_op_round;
  if (isStepped || !Aidge::isFloatingPoint(op.getOutput(0)->dtype())) {
    throw Unsupported("oplane has no gradient for this result");
  }
  const auto inputs = differentiatedInputs(op);
  auto outputs = op.getOutputs();
  // The indices have no gradient.
  if (attributes.kind == Kind::MaxPool) outputs.resize(1);
  const OplanePass pass = attributes.kind == Kind::Clip ? OPLANE_BACKWARD_LEFT : OPLANE_BACKWARD;
  Call call{attributes, pass, viewsOf(outputs, gradientOf), viewsOf(inputs, gradientOf)};
  for (const View &saved : savedFor(op, attributes)) call.inputs.push_back(saved);
  if (hasWindows(attributes)) skipBorder(attributes, call.outputs[0], call.inputs[0]);
  const bool repeats = std::set<Tensor *>(inputs.begin(), inputs.end()).size() < inputs.size();
  return repeats ? oneCallPerGradient(call) : std::vector<Call>{call};
}

}  // namespace oplane_aidge
