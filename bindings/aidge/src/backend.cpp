#include "backend.hpp"

#include <aidge/data/Tensor.hpp>
#include <aidge/utils/ErrorHandling.hpp>
#include <mutex>
#include <set>

#include "accounting.hpp"
#include "translate.hpp"

namespace oplane_aidge {
namespace {

// Under ParallelScheduler, the consumers of one tensor add to its gradient at the same time. The
// set orders the locks by address, so that two nodes cannot wait for each other.
std::vector<std::unique_lock<std::mutex>> lockGradients(const Aidge::OperatorTensor &op) {
  std::set<std::mutex *> mutexes;
  for (Aidge::Tensor *input : differentiatedInputs(op)) mutexes.insert(&input->grad()->impl()->mutex());
  std::vector<std::unique_lock<std::mutex>> locks;
  for (std::mutex *mutex : mutexes) locks.emplace_back(*mutex);
  return locks;
}

}  // namespace

Backend::Backend(const Aidge::OperatorTensor &op, Kind kind, Formula formula,
                 std::function<Attributes()> describe, std::shared_ptr<Aidge::OperatorImpl> stock)
    : OperatorImpl(op, kBackend),
      mTensorOp(op),
      mKind(kind),
      mFormula(formula),
      mDescribe(std::move(describe)),
      mStock(std::move(stock)) {}

void Backend::forward() { runOrFallBack(&Backend::runForward, &OperatorImpl::forward); }

void Backend::backward() { runOrFallBack(&Backend::runBackward, &OperatorImpl::backward); }

std::shared_ptr<Aidge::ProdConso> Backend::getProdConso() const {
  return std::make_shared<Accounting>(mTensorOp, mKind, mDescribe);
}

std::vector<Aidge::ImplSpec> Backend::getAvailableImplSpecs() const {
  using IOSpecs = std::vector<Aidge::ImplSpec::IOSpec>;
  std::vector<Aidge::ImplSpec> specs;
  for (const auto &[input, from] : dtypes()) {
    for (const auto &[output, to] : dtypes()) {
      if (!hasKernel(mKind, mFormula, dataInputCount(mTensorOp), from, to)) continue;
      IOSpecs inputs, outputs(mOp.nbOutputs(), output);
      for (Aidge::IOIndex_t index = 0; index < mOp.nbInputs(); ++index) {
        const bool isAttribute = mOp.inputCategory(index) == Aidge::InputCategory::OptionalAttr;
        inputs.emplace_back(isAttribute ? Aidge::DataType::Any : input);
      }
      if (mKind == Kind::MaxPool) outputs.back() = Aidge::DataType::Int64;
      if (mKind == Kind::Where) inputs.front() = Aidge::DataType::Boolean;
      specs.emplace_back(inputs, outputs);
    }
  }
  return specs;
}

void Backend::runOrFallBack(void (Backend::*own)(), void (Aidge::OperatorImpl::*stock)()) {
  try {
    (this->*own)();
  } catch (const std::runtime_error &error) {
    if (!mStock || !dynamic_cast<const Unsupported *>(&error)) {
      AIDGE_THROW_OR_ABORT(std::runtime_error, "{} on oplane: {}", mOp.type(), error.what());
    }
    ++mStockRuns;
    (*mStock.*stock)();
  }
}

void Backend::runForward() {
  const Call call = forwardCall(mTensorOp, mDescribe());
  mPlansMade += mForward.prepare(call);
  mForward.run(call);
}

void Backend::runBackward() {
  const std::vector<Call> calls = backwardCalls(mTensorOp, mDescribe());
  mBackward.resize(calls.size());
  // Every refusal comes before the first gradient changes.
  for (size_t i = 0; i < calls.size(); ++i) mPlansMade += mBackward[i].prepare(calls[i]);
  const auto locks = lockGradients(mTensorOp);
  for (size_t i = 0; i < calls.size(); ++i) mBackward[i].run(calls[i]);
}

}  // namespace oplane_aidge
