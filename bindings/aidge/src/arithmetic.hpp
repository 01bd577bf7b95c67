// Reads the attributes of Aidge's elementwise operators, reductions and norms. Any of it may throw Unsupported.
#pragma once

#include <aidge/operator/ArgMax.hpp>
#include <aidge/operator/Clip.hpp>
#include <aidge/operator/InstanceNorm.hpp>
#include <aidge/operator/LeakyReLU.hpp>
#include <aidge/operator/LogSoftmax.hpp>
#include <aidge/operator/MetaOperator.hpp>
#include <aidge/operator/MetaOperatorDefs.hpp>
#include <aidge/operator/ReduceMax.hpp>
#include <aidge/operator/ReduceMean.hpp>
#include <aidge/operator/ReduceMin.hpp>
#include <aidge/operator/ReduceSum.hpp>
#include <aidge/operator/Round.hpp>
#include <aidge/operator/Softmax.hpp>
#include <aidge/operator/Where.hpp>

#include "attributes.hpp"
#include "translate.hpp"

namespace oplane_aidge {

template <class Op>
Attributes describeFormula(const Op &op, Formula formula) {
  const bool isVariadic = formula == oplane_op_maximum || formula == oplane_op_minimum;
  if (op.nbInputs() > 2 || (isVariadic && op.nbInputs() == 1)) throw Unsupported("oplane's operator has two inputs");
  if constexpr (std::is_same_v<Op, Aidge::Round_Op>) {
    if (op.roundingMode() != Aidge::RoundingMode::HalfToEven) throw Unsupported("oplane rounds half to even");
  }
  Attributes attributes{Kind::Elementwise};
  attributes.formula = formula;
  return attributes;
}

inline Attributes describe(const Aidge::LeakyReLU_Op &op) {
  Attributes relu{Kind::LeakyRelu};
  relu.coefficient = op.negativeSlope();
  return relu;
}

inline Attributes describe(const Aidge::Where_Op &) { return {Kind::Where}; }

// One of Clip's bounds. Aidge's are floats, whatever the dtype.
template <class T>
View bound(float value, DLDataType dtype) {
  using Limits = std::numeric_limits<T>;
  if (Limits::is_integer && value != std::trunc(value)) throw Unsupported("a bound is no integer");
  const auto owner = std::make_shared<T>(!Limits::is_integer                      ? T(value)
                                         : value <= float(Limits::lowest()) ? Limits::lowest()
                                         : value >= float(Limits::max())    ? Limits::max()
                                                                            : T(value));
  return {reinterpret_cast<char *>(owner.get()), dtype, {}, {}, owner};
}

inline Attributes describe(const Aidge::Clip_Op &op) {
  using Aidge::DataType;
  static const std::map<DataType, View (*)(float, DLDataType)> bounds = {
      {DataType::Float16, bound<half_float::half>}, {DataType::Float32, bound<float>},
      {DataType::Float64, bound<double>},           {DataType::Int8, bound<int8_t>},
      {DataType::Int16, bound<int16_t>},            {DataType::Int32, bound<int32_t>},
      {DataType::Int64, bound<int64_t>},            {DataType::UInt8, bound<uint8_t>},
      {DataType::UInt16, bound<uint16_t>},          {DataType::UInt32, bound<uint32_t>},
      {DataType::UInt64, bound<uint64_t>}};
  const DataType dtype = op.getOutput(0)->dtype();
  if (!bounds.count(dtype)) throw Unsupported(fmt::format("oplane cannot clip {}", dtype));
  Attributes clip{Kind::Clip};
  for (float value : {op.min(), op.max()}) clip.operands.push_back(bounds.at(dtype)(value, dtypes().at(dtype)));
  return clip;
}

template <class Op>
Attributes describeReduction(Kind kind, const Op &op) {
  if (op.axes().empty() && op.noopWithEmptyAxes()) return {Kind::Cast};
  Attributes reduction{kind};
  reduction.axes = toInts(op.axes());
  reduction.keepDims = op.keepDims();
  return reduction;
}

inline Attributes describe(const Aidge::ReduceSum_Op &op) { return describeReduction(Kind::ReduceSum, op); }
inline Attributes describe(const Aidge::ReduceMax_Op &op) { return describeReduction(Kind::ReduceMax, op); }
inline Attributes describe(const Aidge::ReduceMin_Op &op) { return describeReduction(Kind::ReduceMin, op); }

inline Attributes describe(const Aidge::ReduceMean_Op &op) {
  Attributes mean = describeReduction(Kind::ReduceMean, op);
  mean.rounding = roundingOf(op.roundingMode(), *op.getOutput(0));
  return mean;
}

inline Attributes describe(const Aidge::ArgMax_Op &op) {
  if (op.selectLastIndex()) throw Unsupported("oplane finds the first of equal maxima");
  Attributes search{Kind::ArgMax};
  search.axes = {op.axis()};
  search.keepDims = op.keepDims();
  return search;
}

inline Attributes describe(const Aidge::Softmax_Op &op) { return {Kind::Softmax, op.axis()}; }
inline Attributes describe(const Aidge::LogSoftmax_Op &op) { return {Kind::LogSoftmax, op.axis()}; }

inline Attributes describe(const Aidge::InstanceNorm_Op &op) {
  Attributes norm{Kind::GroupNorm};
  norm.sizes = {op.getInput(1) ? static_cast<int64_t>(op.getInput(1)->size()) : 1};
  norm.coefficient = op.epsilon();
  norm.channelsLast = isChannelsLast(op);
  return norm;
}

// Aidge's LayerNorm is a meta-operator, which normalises from its axis to the last.
inline Attributes describeLayerNorm(const Aidge::MetaOperator_Op &op) {
  Attributes norm{Kind::LayerNorm};
  const int64_t rank = op.getInput(0) ? op.getInput(0)->nbDims() : 0, first = Aidge::LayerNormAttr_Axis{}(op);
  for (int64_t axis = first; axis < (first < 0 ? 0 : rank); ++axis) norm.axes.push_back(axis);
  norm.coefficient = Aidge::LayerNormAttr_Epsilon{}(op);
  return norm;
}

}  // namespace oplane_aidge
