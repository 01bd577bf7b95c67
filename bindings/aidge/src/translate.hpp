// Turns an Aidge operator, as it stands, into calls to oplane. Everything here may throw Unsupported.
#pragma once

#include <aidge/operator/OperatorTensor.hpp>
#include <map>

#include "call.hpp"

namespace oplane_aidge {

// The dtypes that both Aidge and oplane have.
const std::map<Aidge::DataType, DLDataType> &dtypes();

// Throws unless oplane can run the operator. It allocates no tensor, and judges by attributes and
// dtypes alone while the shapes are unknown.
void probe(const Aidge::OperatorTensor &op, const Attributes &attributes);

// The forward call without its addresses, which is enough to plan with.
Call forwardLayouts(const Aidge::OperatorTensor &op, const Attributes &attributes);

Call forwardCall(const Aidge::OperatorTensor &op, const Attributes &attributes);

// The calls that add to the inputs' gradients: one, unless a tensor is an input more than once.
std::vector<Call> backwardCalls(const Aidge::OperatorTensor &op, const Attributes &attributes);

// The inputs that hold data, as opposed to attributes.
std::vector<Aidge::Tensor *> dataInputs(const Aidge::OperatorTensor &op);

// How many those are, connected or not.
size_t dataInputCount(const Aidge::OperatorTensor &op);

// Those of them that have a gradient.
std::vector<Aidge::Tensor *> differentiatedInputs(const Aidge::OperatorTensor &op);

View viewOf(Aidge::Tensor &tensor);

}  // namespace oplane_aidge
