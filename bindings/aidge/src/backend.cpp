#include "backend.hpp"

#include <aidge/data/Tensor.hpp>
#include <aidge/utils/ErrorHandling.hpp>
#include <mutex>
#include <set>

#include "translate.hpp"

namespace oplane_aidge {
namespace {

// Under ParallelScheduler, the consumers of one tensor add to its gradient at the same time. The
// set orders the locks by address, so that two nodes cannot wait for each other.
std::vector<std::unique_lock<std::mutex>> lockGradients(const Aidge::OperatorTensor &op) {
  std::set<std::mutex *> mutexes;
  for (Aidge::Tensor *input : dataInputs(op)) mutexes.insert(&input->grad()->impl()->mutex());
  std::vector<std::unique_lock<std::mutex>> locks;
  for (std::mutex *mutex : mutexes) locks.emplace_back(*mutex);
  return locks;
}

}  // namespace

Backend::Backend(const Aidge::OperatorTensor &op, std::function<Attributes()> describe,
                 std::shared_ptr<Aidge::OperatorImpl> stock)
    : OperatorImpl(op, kBackend),
      mTensorOp(op),
      mDescribe(std::move(describe)),
      mStock(std::move(stock)) {}

void Backend::forward() { runOrFallBack(&Backend::runForward, &OperatorImpl::forward); }

void Backend::backward() { runOrFallBack(&Backend::runBackward, &OperatorImpl::backward); }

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
