// Registers the backend with Aidge when Python imports the module.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <aidge/operator/Abs.hpp>
#include <aidge/operator/Add.hpp>
#include <aidge/operator/And.hpp>
#include <aidge/operator/Ceil.hpp>
#include <aidge/operator/Cos.hpp>
#include <aidge/operator/Div.hpp>
#include <aidge/operator/Equal.hpp>
#include <aidge/operator/Erf.hpp>
#include <aidge/operator/Exp.hpp>
#include <aidge/operator/Floor.hpp>
#include <aidge/operator/Greater.hpp>
#include <aidge/operator/GreaterOrEqual.hpp>
#include <aidge/operator/Less.hpp>
#include <aidge/operator/LessOrEqual.hpp>
#include <aidge/operator/Ln.hpp>
#include <aidge/operator/Max.hpp>
#include <aidge/operator/Min.hpp>
#include <aidge/operator/Mul.hpp>
#include <aidge/operator/Neg.hpp>
#include <aidge/operator/Not.hpp>
#include <aidge/operator/Pow.hpp>
#include <aidge/operator/ReLU.hpp>
#include <aidge/operator/Round.hpp>
#include <aidge/operator/Sigmoid.hpp>
#include <aidge/operator/Sin.hpp>
#include <aidge/operator/Sqrt.hpp>
#include <aidge/operator/Sub.hpp>
#include <aidge/operator/Tanh.hpp>
#include <map>
#include <optional>

#include "arithmetic.hpp"
#include "attributes.hpp"
#include "backend.hpp"
#include "sampling.hpp"
#include "translate.hpp"

namespace oplane_aidge {
namespace {

// By operator type; each throws unless oplane can run the operator.
std::map<std::string, std::function<void(const Aidge::Operator &)>> probes;

// What the "cpu" backend would run: its own kernel, or the operator's generic one, or nothing.
template <class Op, class Generic>
std::shared_ptr<Aidge::OperatorImpl> stockImpl(const Aidge::OperatorTensorWithImpl<Op, Generic> &base) {
  const Op &op = static_cast<const Op &>(base);
  if (Aidge::Registrar<Op>::exists("cpu")) return Aidge::Registrar<Op>::create("cpu")(op);
  if (std::is_same_v<Generic, Aidge::OperatorImpl>) return nullptr;
  return std::make_shared<Generic>(op);
}

template <class Op>
void registerProbe(const std::string &type, std::function<Attributes(const Op &)> read) {
  probes[type] = [read](const Aidge::Operator &any) {
    // A generic operator or a meta-operator can take any type's name.
    const auto *op = dynamic_cast<const Op *>(&any);
    if (!op) throw Unsupported("oplane does not have this operator");
    probe(*op, read(*op));
  };
}

template <class Op>
void registerWith(Kind kind, Formula formula, std::function<Attributes(const Op &)> read) {
  Aidge::Registrar<Op>(kBackend, [=](const Op &op) {
    return std::make_shared<Backend>(op, kind, formula, [&op, read] { return read(op); }, stockImpl(op));
  });
  registerProbe(Op::Type, read);
}

template <class Op>
void registerOperator(Kind kind) {
  registerWith<Op>(kind, nullptr, [](const Op &op) { return describe(op); });
}

template <class Op>
void registerFormula(Formula formula) {
  registerWith<Op>(Kind::Elementwise, formula, [=](const Op &op) { return describeFormula(op, formula); });
}

void registerLayerNorm() {
  using Meta = Aidge::MetaOperator_Op;
  const auto create = [](const Meta &op) {
    const auto stock = Aidge::Registrar<Meta>::create({"cpu", "LayerNorm"}).begin()->second(op);
    return std::make_shared<Backend>(op, Kind::LayerNorm, nullptr, [&op] { return describeLayerNorm(op); }, stock);
  };
  Aidge::Registrar<Meta>({kBackend, "LayerNorm"}, {{Aidge::ImplSpec(), create}});
  registerProbe<Meta>("LayerNorm", describeLayerNorm);
}

void registerOperators() {
  using namespace Aidge;
  registerOperator<Pad_Op>(Kind::Pad);
  registerOperator<Concat_Op>(Kind::Concat);
  registerOperator<Split_Op>(Kind::Split);
  registerOperator<Transpose_Op>(Kind::Transpose);
  registerOperator<Cast_Op>(Kind::Cast);
  registerOperator<AvgPooling_Op<1>>(Kind::AvgPool);
  registerOperator<AvgPooling_Op<2>>(Kind::AvgPool);
  registerOperator<AvgPooling_Op<3>>(Kind::AvgPool);
  registerOperator<AvgPooling_Op<4>>(Kind::AvgPool);
  registerOperator<GlobalAveragePooling_Op>(Kind::AvgPool);
  registerOperator<MaxPooling_Op<1>>(Kind::MaxPool);
  registerOperator<MaxPooling_Op<2>>(Kind::MaxPool);
  registerOperator<MaxPooling_Op<3>>(Kind::MaxPool);
  registerOperator<LeakyReLU_Op>(Kind::LeakyRelu);
  registerOperator<Clip_Op>(Kind::Clip);
  registerOperator<Where_Op>(Kind::Where);
  registerOperator<ReduceSum_Op>(Kind::ReduceSum);
  registerOperator<ReduceMean_Op>(Kind::ReduceMean);
  registerOperator<ReduceMax_Op>(Kind::ReduceMax);
  registerOperator<ReduceMin_Op>(Kind::ReduceMin);
  registerOperator<ArgMax_Op>(Kind::ArgMax);
  registerOperator<Softmax_Op>(Kind::Softmax);
  registerOperator<LogSoftmax_Op>(Kind::LogSoftmax);
  registerOperator<InstanceNorm_Op>(Kind::GroupNorm);
  registerOperator<Gather_Op>(Kind::Gather);
  registerOperator<Resize_Op>(Kind::Resize);
  registerLayerNorm();
  registerFormula<Add_Op>(oplane_op_add);
  registerFormula<Sub_Op>(oplane_op_sub);
  registerFormula<Mul_Op>(oplane_op_mul);
  registerFormula<Div_Op>(oplane_op_div);
  registerFormula<Neg_Op>(oplane_op_neg);
  registerFormula<Abs_Op>(oplane_op_abs);
  registerFormula<Max_Op>(oplane_op_maximum);
  registerFormula<Min_Op>(oplane_op_minimum);
  registerFormula<Pow_Op>(oplane_op_pow);
  registerFormula<Sqrt_Op>(oplane_op_sqrt);
  registerFormula<Floor_Op>(oplane_op_floor);
  registerFormula<Ceil_Op>(oplane_op_ceil);
  registerFormula<Round_Op>(oplane_op_round);
  registerFormula<ReLU_Op>(oplane_op_relu);
  registerFormula<Exp_Op>(oplane_op_exp);
  registerFormula<Ln_Op>(oplane_op_log);
  registerFormula<Sin_Op>(oplane_op_sin);
  registerFormula<Cos_Op>(oplane_op_cos);
  registerFormula<Tanh_Op>(oplane_op_tanh);
  registerFormula<Erf_Op>(oplane_op_erf);
  registerFormula<Sigmoid_Op>(oplane_op_sigmoid);
  registerFormula<Equal_Op>(oplane_op_equal);
  registerFormula<Less_Op>(oplane_op_less);
  registerFormula<LessOrEqual_Op>(oplane_op_less_equal);
  registerFormula<Greater_Op>(oplane_op_greater);
  registerFormula<GreaterOrEqual_Op>(oplane_op_greater_equal);
  registerFormula<And_Op>(oplane_op_logical_and);
  registerFormula<Not_Op>(oplane_op_logical_not);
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
