// Reads the attributes of Aidge's Gather and Resize. Any of it may throw Unsupported.
#pragma once

#include <aidge/operator/Gather.hpp>
#include <aidge/operator/Resize.hpp>

#include "attributes.hpp"
#include "translate.hpp"

namespace oplane_aidge {

inline bool hasData(const std::shared_ptr<Aidge::Tensor> &tensor) {
  return tensor && tensor->impl() && !tensor->isUndefined() && tensor->size() > 0;
}

// Aidge's shape inference copies an input of indices to the attributes.
inline Attributes describe(const Aidge::Gather_Op &op) {
  Ints &indices = op.indices();
  View view{reinterpret_cast<char *>(indices.data()), {kDLInt, 64, 1}, toInts(op.gatheredShape()), {}};
  int64_t count = 1;
  for (size_t axis = view.shape.size(); axis-- > 0; count *= view.shape[axis]) {
    view.strides.insert(view.strides.begin(), count);
  }
  if (!op.getOutput(0)->isUndefined() && count != static_cast<int64_t>(indices.size())) {
    throw Unsupported("gathered_shape is not the shape of the indices");
  }
  Attributes gather{Kind::Gather, op.axis()};
  gather.operands = {view};
  return gather;
}

inline int32_t modeOf(Aidge::Interpolation::Mode mode) {
  switch (mode) {
    case Aidge::Interpolation::Linear: return OPLANE_RESIZE_LINEAR;
    case Aidge::Interpolation::Cubic: return OPLANE_RESIZE_CUBIC;
    case Aidge::Interpolation::RoundPreferFloor: return OPLANE_RESIZE_NEAREST;
    case Aidge::Interpolation::RoundPreferCeil: return OPLANE_RESIZE_NEAREST_PREFER_CEIL;
    case Aidge::Interpolation::Floor: return OPLANE_RESIZE_FLOOR;
    case Aidge::Interpolation::Ceil: return OPLANE_RESIZE_CEIL;
  }
  throw Unsupported("oplane does not have this interpolation");
}

inline int32_t coordinatesOf(Aidge::Interpolation::CoordinateTransformation transformation) {
  switch (transformation) {
    case Aidge::Interpolation::HalfPixel: return OPLANE_HALF_PIXEL;
    case Aidge::Interpolation::PytorchHalfPixel: return OPLANE_PYTORCH_HALF_PIXEL;
    case Aidge::Interpolation::AlignCorners: return OPLANE_ALIGN_CORNERS;
    case Aidge::Interpolation::Asymmetric: return OPLANE_ASYMMETRIC;
    default: throw Unsupported("oplane does not have this coordinate transformation");
  }
}

inline Attributes describe(const Aidge::Resize_Op &op) {
  if (op.paddingMode() != Aidge::PaddingMode::Edge) throw Unsupported("oplane repeats the edge");
  if (op.aspectRatio() != Aidge::AspectRatio::Stretch) throw Unsupported("oplane keeps no aspect ratio");
  Attributes resize{Kind::Resize};
  resize.mode = modeOf(op.interpolationMode());
  resize.coordinates = coordinatesOf(op.coordinateTransformationMode());
  resize.coefficient = op.cubicCoefA();
  resize.antialias = op.antialias();
  resize.excludeOutside = op.exclude_outside();
  if (!op.getInput(0) || op.getInput(0)->isUndefined() || op.getOutput(0)->isUndefined()) return resize;

  const auto &from = op.getInput(0)->dims(), &to = op.getOutput(0)->dims();
  const size_t rank = from.size();
  if (rank < 3 || rank > 5 || to.size() != rank || to[0] != from[0] || (to[1] != from[1] && to.back() != from.back())) {
    throw Unsupported("oplane resizes one to three axes, and neither the batch nor the channels");
  }
  resize.channelsLast = to[1] != from[1];
  const auto first = to.begin() + (resize.channelsLast ? 1 : 2);
  resize.sizes.assign(first, first + rank - 2);
  // A scale that gives a whole length puts each output where that length does.
  if (hasData(op.getInput(2))) {
    std::shared_ptr<Aidge::Tensor> storage;
    const Aidge::Tensor &scales = op.getInput(2)->refCastFrom(storage, Aidge::DataType::Float32, "cpu");
    for (size_t index = 0; index < scales.size(); ++index) {
      const size_t axis = op.axes().empty() ? index : (op.axes().at(index) + rank) % rank;
      if (scales.get<float>(index) * from.at(axis) != to.at(axis)) throw Unsupported("a scale gives no whole length");
    }
  }
  return resize;
}

}  // namespace oplane_aidge
