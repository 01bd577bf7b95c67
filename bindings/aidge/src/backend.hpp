// The "oplane" implementation of an Aidge operator.
#pragma once

#include <aidge/backend/OperatorImpl.hpp>
#include <aidge/operator/OperatorTensor.hpp>
#include <functional>

#include "call.hpp"

namespace oplane_aidge {

inline constexpr char kBackend[] = "oplane";

class Backend final : public Aidge::OperatorImpl {
 public:
  // `stock` may be null. It runs whatever becomes unsupported after the node has moved.
  Backend(const Aidge::OperatorTensor &op, Kind kind, Formula formula,
          std::function<Attributes()> describe, std::shared_ptr<Aidge::OperatorImpl> stock);

  void forward() override;
  void backward() override;
  std::vector<Aidge::ImplSpec> getAvailableImplSpecs() const override;

  size_t plansMade() const { return mPlansMade; }
  size_t stockRuns() const { return mStockRuns; }

 private:
  std::shared_ptr<Aidge::ProdConso> getProdConso() const override;
  void runOrFallBack(void (Backend::*own)(), void (Aidge::OperatorImpl::*stock)());
  void runForward();
  void runBackward();

  const Aidge::OperatorTensor &mTensorOp;
  const Kind mKind;
  const Formula mFormula;
  const std::function<Attributes()> mDescribe;
  const std::shared_ptr<Aidge::OperatorImpl> mStock;
  PlanCache mForward;
  std::vector<PlanCache> mBackward;
  size_t mPlansMade = 0, mStockRuns = 0;
};

}  // namespace oplane_aidge
