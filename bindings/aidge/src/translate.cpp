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

View viewOf(Tensor &tensor) {
  View view = layoutOf(tensor);
  if (!tensor.impl()) throw std::runtime_error("a tensor has no backend, and so no data");
  if (tensor.size() > 0) view.data = static_cast<char *>(tensor.impl()->rawPtr(tensor.implOffset()));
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
  if (hasWindows(attributes)) skipBorder(attributes, call.inputs[0], call.outputs[0]);
  return call;
}

// One call per gradient, because the outputs of a single call cannot share memory.
std::vector<Call> oneCallPerGradient(const Call &whole) {
  std::vector<Call> calls;
  if (isArithmetic(whole.op.kind)) {
    calls.push_back({whole.op, OPLANE_BACKWARD_LEFT, whole.inputs, {whole.outputs[0]}});
    calls.push_back({whole.op, OPLANE_BACKWARD_RIGHT, whole.inputs, {whole.outputs[1]}});
    return calls;
  }
  // What is left is Concat. Validating it whole keeps the slices inside the gradient.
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

const std::map<DataType, DLDataType> &dtypes() {
  // DLPack before 0.8 has no name for it.
  constexpr uint8_t boolCode = 6;
  static const std::map<DataType, DLDataType> known = {
      {DataType::Float16, {kDLFloat, 16, 1}}, {DataType::Float32, {kDLFloat, 32, 1}},
      {DataType::Float64, {kDLFloat, 64, 1}}, {DataType::Int8, {kDLInt, 8, 1}},
      {DataType::Int16, {kDLInt, 16, 1}},     {DataType::Int32, {kDLInt, 32, 1}},
      {DataType::Int64, {kDLInt, 64, 1}},     {DataType::UInt8, {kDLUInt, 8, 1}},
      {DataType::UInt16, {kDLUInt, 16, 1}},   {DataType::UInt32, {kDLUInt, 32, 1}},
      {DataType::UInt64, {kDLUInt, 64, 1}},   {DataType::Boolean, {boolCode, 8, 1}}};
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

void probe(const OperatorTensor &op, const Attributes &attributes) {
  const auto scalarLike = [](Tensor &tensor) { return View{nullptr, layoutOf(tensor).dtype, {}, {}}; };
  const View output = scalarLike(*op.getOutput(0));
  bool shapesKnown = !op.getOutput(0)->isUndefined();
  for (Aidge::IOIndex_t index = 0; index < op.nbInputs(); ++index) {
    if (op.inputCategory(index) == Aidge::InputCategory::OptionalAttr) continue;
    const auto &input = op.getInput(index);
    shapesKnown = shapesKnown && input && !input->isUndefined();
    // An input with no backend is a placeholder, whose dtype means nothing yet.
    if (!input || !input->impl()) continue;
    // Transpose has every dtype pair that any operator but Cast has.
    const Kind alike = attributes.kind == Kind::Cast ? Kind::Cast : Kind::Transpose;
    PlanCache().prepare({{alike}, OPLANE_FORWARD, {scalarLike(*input)}, {output}});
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
  const auto inputs = dataInputs(op);
  auto outputs = op.getOutputs();
  // The indices have no gradient.
  if (attributes.kind == Kind::MaxPool) outputs.resize(1);
  Call call{attributes, OPLANE_BACKWARD, viewsOf(outputs, gradientOf), viewsOf(inputs, gradientOf)};
  if (isArithmetic(attributes.kind) || attributes.kind == Kind::MaxPool) {
    for (Tensor *input : inputs) call.inputs.push_back(viewOf(*input));
  }
  if (hasWindows(attributes)) skipBorder(attributes, call.outputs[0], call.inputs[0]);
  const bool repeats = std::set<Tensor *>(inputs.begin(), inputs.end()).size() < inputs.size();
  return repeats ? oneCallPerGradient(call) : std::vector<Call>{call};
}

}  // namespace oplane_aidge
