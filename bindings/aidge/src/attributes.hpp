// Reads the attributes of Aidge's moves and poolings in oplane's terms. Any of it may throw Unsupported.
#pragma once

#include <aidge/operator/AvgPooling.hpp>
#include <aidge/operator/Cast.hpp>
#include <aidge/operator/Concat.hpp>
#include <aidge/operator/GlobalAveragePooling.hpp>
#include <aidge/operator/MaxPooling.hpp>
#include <aidge/operator/Pad.hpp>
#include <aidge/operator/Split.hpp>
#include <aidge/operator/Transpose.hpp>
#include <cstring>
#include <limits>
#include <numeric>
#include <set>

#include "call.hpp"

namespace oplane_aidge {

template <class List>
Ints toInts(const List &list) {
  return {list.begin(), list.end()};
}

// Aidge lists every axis's beginning, then every axis's end.
template <class List>
void setPads(Attributes &attributes, const List &pads) {
  const auto middle = pads.begin() + pads.size() / 2;
  attributes.before.assign(pads.begin(), middle);
  attributes.after.assign(middle, pads.end());
}

template <class T>
void setLowest(uint64_t &bits) {
  const T lowest = std::numeric_limits<T>::lowest();
  std::memcpy(&bits, &lowest, sizeof lowest);
}

inline uint64_t lowestFinite(Aidge::DataType dtype) {
  uint64_t bits = 0;
  switch (dtype) {
    case Aidge::DataType::Float16: setLowest<half_float::half>(bits); break;
    case Aidge::DataType::Float32: setLowest<float>(bits); break;
    case Aidge::DataType::Float64: setLowest<double>(bits); break;
    case Aidge::DataType::Int8: setLowest<int8_t>(bits); break;
    case Aidge::DataType::Int16: setLowest<int16_t>(bits); break;
    case Aidge::DataType::Int32: setLowest<int32_t>(bits); break;
    case Aidge::DataType::Int64: setLowest<int64_t>(bits); break;
    default: break;
  }
  return bits;
}

// Converts as Aidge does, which truncates where oplane would refuse.
inline uint64_t fillValue(const Aidge::Tensor &value, Aidge::DataType dtype) {
  uint64_t bits = 0;
  if (value.isUndefined() || !value.impl()) return bits;
  std::shared_ptr<Aidge::Tensor> storage;
  const Aidge::Tensor &converted = value.refCastFrom(storage, dtype, "cpu");
  const size_t size = converted.impl()->scalarSize();
  if (size > sizeof bits) throw Unsupported(fmt::format("oplane has no dtype {}", dtype));
  std::memcpy(&bits, converted.impl()->rawPtr(converted.implOffset()), size);
  return bits;
}

inline Attributes describe(const Aidge::Pad_Op &op) {
  Attributes pad{Kind::Pad};
  setPads(pad, op.pads());
  pad.axes = toInts(op.axes());
  if (pad.axes.empty()) {
    pad.axes.resize(pad.before.size());
    std::iota(pad.axes.begin(), pad.axes.end(), 0);
  }
  if (op.pads().size() != 2 * pad.axes.size()) {
    throw Unsupported("pads does not have two amounts for each of the axes");
  }
  const Aidge::DataType dtype = op.getOutput(0)->dtype();
  switch (op.mode()) {
    case Aidge::PaddingMode::Constant: pad.fill = fillValue(op.constantValue(), dtype); break;
    case Aidge::PaddingMode::ConstantLowest: pad.fill = lowestFinite(dtype); break;
    case Aidge::PaddingMode::Edge: pad.mode = OPLANE_PAD_EDGE; break;
    case Aidge::PaddingMode::Reflect: pad.mode = OPLANE_PAD_REFLECT; break;
    case Aidge::PaddingMode::Wrap: pad.mode = OPLANE_PAD_WRAP; break;
  }
  return pad;
}

inline Attributes describe(const Aidge::Concat_Op &op) {
  std::set<Aidge::DataFormat> formats;
  for (const auto &input : op.getInputs()) {
    if (input && input->dformat() != Aidge::DataFormat::Default) formats.insert(input->dformat());
  }
  if (formats.size() > 1) throw Unsupported("the inputs have different data formats");
  return {Kind::Concat, op.axis()};
}

inline Attributes describe(const Aidge::Split_Op &op) {
  // Aidge's shape inference has already chosen the sizes, from an attribute, an input or neither.
  Attributes split{Kind::Split, op.axis()};
  for (const auto &output : op.getOutputs()) {
    const size_t axis = op.axis() + (op.axis() < 0 ? output->nbDims() : 0);
    split.sizes.push_back(axis < output->nbDims() ? output->dims()[axis] : 0);
  }
  return split;
}

inline Attributes describe(const Aidge::Transpose_Op &op) {
  Attributes transpose{Kind::Transpose};
  transpose.axes = toInts(op.outputDimsOrder());
  return transpose;
}

inline bool isChannelsLast(const Aidge::OperatorTensor &op) {
  using Aidge::DataFormat;
  const auto last = [](DataFormat format) {
    switch (format) {
      case DataFormat::Default:
      case DataFormat::NCW:
      case DataFormat::NCHW:
      case DataFormat::NCDHW: return false;
      case DataFormat::NWC:
      case DataFormat::NHWC:
      case DataFormat::NDHWC: return true;
      default: throw Unsupported(fmt::format("oplane cannot pool the data format {}", format));
    }
  };
  const bool result = last(op.getOutput(0)->dformat());
  if (op.getInput(0) && last(op.getInput(0)->dformat()) != result) {
    throw Unsupported("the input and the output have different data formats");
  }
  return result;
}

inline int32_t roundingOf(Aidge::RoundingMode mode, const Aidge::Tensor &output) {
  if (Aidge::isFloatingPoint(output.dtype())) return 0;
  switch (mode) {
    case Aidge::RoundingMode::HalfAwayFromZero: return OPLANE_ROUND_HALF_AWAY_FROM_ZERO;
    case Aidge::RoundingMode::HalfToEven: return OPLANE_ROUND_HALF_TO_EVEN;
    case Aidge::RoundingMode::TowardZero: return OPLANE_ROUND_TOWARD_ZERO;
    case Aidge::RoundingMode::Down: return OPLANE_ROUND_DOWN;
    default: throw Unsupported("oplane does not have this rounding mode for integers");
  }
}

template <class Op>
Attributes describeWindows(Kind kind, const Op &op) {
  Attributes pool{kind};
  pool.kernel = toInts(op.kernelDims());
  pool.strides = toInts(op.strideDims());
  pool.dilations = toInts(op.dilations());
  pool.before = pool.after = Ints(pool.kernel.size());
  pool.ceilMode = op.ceilMode();
  pool.channelsLast = isChannelsLast(op);
  return pool;
}

template <Aidge::DimIdx_t Rank>
Attributes describe(const Aidge::AvgPooling_Op<Rank> &op) {
  Attributes pool = describeWindows(Kind::AvgPool, op);
  setPads(pool, op.ignorePads());
  pool.rounding = roundingOf(op.roundingMode(), *op.getOutput(0));
  return pool;
}

template <Aidge::DimIdx_t Rank>
Attributes describe(const Aidge::MaxPooling_Op<Rank> &op) {
  Attributes pool = describeWindows(Kind::MaxPool, op);
  pool.indices = op.storageOrder() ? OPLANE_INDICES_COLUMN_MAJOR : OPLANE_INDICES_ROW_MAJOR;
  return pool;
}

inline Attributes describe(const Aidge::GlobalAveragePooling_Op &op) {
  if (op.getInput(0) && op.getInput(0)->nbDims() > 6) {
    throw Unsupported("oplane pools at most four axes");
  }
  Attributes pool{Kind::AvgPool};
  pool.channelsLast = isChannelsLast(op);
  pool.rounding = roundingOf(op.roundingMode(), *op.getOutput(0));
  return pool;
}

inline Attributes describe(const Aidge::Cast_Op &) { return {Kind::Cast}; }

}  // namespace oplane_aidge
