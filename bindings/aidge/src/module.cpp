// Registers the backend with Aidge when Python imports the module.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <map>
#include <optional>

#include "attributes.hpp"
#include "backend.hpp"
#include "translate.hpp"

namespace oplane_aidge {
namespace {

// By operator type; each throws unless oplane can run the operator.
std::map<std::string, void (*)(const Aidge::Operator &)> probes;

// What the "cpu" backend would run: its own kernel, or the operator's generic one, or nothing.
template <class Op, class Generic>
std::shared_ptr<Aidge::OperatorImpl> stockImpl(const Aidge::OperatorTensorWithImpl<Op, Generic> &base) {
  const Op &op = static_cast<const Op &>(base);
  if (Aidge::Registrar<Op>::exists("cpu")) return Aidge::Registrar<Op>::create("cpu")(op);
  if (std::is_same_v<Generic, Aidge::OperatorImpl>) return nullptr;
  return std::make_shared<Generic>(op);
}

template <class Op>
void registerOperator(Kind kind) {
  Aidge::Registrar<Op>(kBackend, [kind](const Op &op) {
    return std::make_shared<Backend>(op, kind, [&op] { return describe(op); }, stockImpl(op));
  });
  probes[Op::Type] = [](const Aidge::Operator &any) {
    // A generic operator or a meta-operator can take any type's name.
    const auto *op = dynamic_cast<const Op *>(&any);
    if (!op) throw Unsupported("oplane does not have this operator");
    probe(*op, describe(*op));
  };
}

void registerOperators() {
  using namespace Aidge;
  registerOperator<Pad_Op>(Kind::Pad);
  registerOperator<Concat_Op>(Kind::Concat);
  registerOperator<Split_Op>(Kind::Split);
  registerOperator<Transpose_Op>(Kind::Transpose);
  registerOperator<Cast_Op>(Kind::Cast);
  registerOperator<Add_Op>(Kind::Add);
  registerOperator<Sub_Op>(Kind::Sub);
  registerOperator<Mul_Op>(Kind::Mul);
  registerOperator<Div_Op>(Kind::Div);
  registerOperator<AvgPooling_Op<1>>(Kind::AvgPool);
  registerOperator<AvgPooling_Op<2>>(Kind::AvgPool);
  registerOperator<AvgPooling_Op<3>>(Kind::AvgPool);
  registerOperator<AvgPooling_Op<4>>(Kind::AvgPool);
  registerOperator<GlobalAveragePooling_Op>(Kind::AvgPool);
  registerOperator<MaxPooling_Op<1>>(Kind::MaxPool);
  registerOperator<MaxPooling_Op<2>>(Kind::MaxPool);
  registerOperator<MaxPooling_Op<3>>(Kind::MaxPool);
}

// The backend's tensors are "cpu" tensors, so nothing is copied between it and stock nodes.
void registerTensors() {
  using Tensors = Aidge::Registrar<Aidge::Tensor>;
  for (const auto &key : Tensors::getKeys()) {
    if (std::get<0>(key) == "cpu") Tensors({kBackend, std::get<1>(key)}, Tensors::create(key));
  }
}

std::optional<std::string> refusal(const Aidge::Operator &op) {
  const auto found = probes.find(op.type());
  if (found == probes.end()) return "oplane does not have this operator";
  try {
    found->second(op);
    return std::nullopt;
  } catch (const std::runtime_error &error) {
    return error.what();
  }
}

std::pair<size_t, size_t> counters(const Aidge::Operator &op) {
  const auto backend = std::dynamic_pointer_cast<Backend>(op.getImpl());
  if (!backend) throw std::invalid_argument("the operator is not on the oplane backend");
  return {backend->plansMade(), backend->stockRuns()};
}

}  // namespace
}  // namespace oplane_aidge

PYBIND11_MODULE(_native, module) {
  pybind11::module_::import("aidge_core");
  pybind11::module_::import("aidge_backend_cpu");
  oplane_aidge::registerTensors();
  oplane_aidge::registerOperators();
  module.def("refusal", oplane_aidge::refusal);
  module.def("counters", oplane_aidge::counters);
}
