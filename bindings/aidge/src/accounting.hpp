// oplane's producer/consumer accounting, as Aidge's schedulers ask for it.
#pragma once

#include <aidge/operator/OperatorTensor.hpp>
#include <aidge/scheduler/ProdConso.hpp>
#include <functional>

#include "call.hpp"

namespace oplane_aidge {

// A plan consumes and produces whole tensors, as the base class assumes. Only its headroom differs.
class Accounting final : public Aidge::ProdConso {
 public:
  Accounting(const Aidge::OperatorTensor &op, Kind kind, std::function<Attributes()> describe);

  Aidge::Elts_t getNbRequiredProtected(Aidge::IOIndex_t input) const override;

 private:
  const Aidge::OperatorTensor &mTensorOp;
  const std::function<Attributes()> mDescribe;
  mutable PlanCache mPlan;
};

}  // namespace oplane_aidge
