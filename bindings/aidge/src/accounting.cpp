#include "accounting.hpp"

#include <aidge/data/Tensor.hpp>
#include <numeric>

#include "translate.hpp"

namespace oplane_aidge {

Accounting::Accounting(const Aidge::OperatorTensor &op, Kind kind, std::function<Attributes()> describe)
    : ProdConso(op, isElementwise(kind)), mTensorOp(op), mDescribe(std::move(describe)) {}

Aidge::Elts_t Accounting::getNbRequiredProtected(Aidge::IOIndex_t input) const {
  const Aidge::Elts_t whole = ProdConso::getNbRequiredProtected(input);
  const bool isData = mOp.inputCategory(input) != Aidge::InputCategory::OptionalAttr;
  if (!isData || whole.type != Aidge::Elts_t::Data || !mTensorOp.dimsForwarded()) return whole;
  try {
    const Call call = forwardLayouts(mTensorOp, mDescribe());
    mPlan.prepare(call);
    // A pooling's plan leaves out the border that `ignore_pads` marks.
    const Ints &shape = call.inputs.at(input).shape;
    const size_t planned = std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies{});
    const size_t border = mTensorOp.getInput(input)->size() - planned;
    return Aidge::Elts_t::DataElts(mPlan.protectedElements(input) + border);
  } catch (const Unsupported &) {
    return whole;
  }
}

}  // namespace oplane_aidge
