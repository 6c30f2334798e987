#include "core/serving/operator_placement.h"

#include "core/devices/classify_fault.h"

namespace boxserve {

void MovedOperatorList::Add(const Fallback& step) {
  const std::scoped_lock lock(mutex_);
  AddStep(steps_, step);
}

std::vector<Fallback> MovedOperatorList::steps() const {
  const std::scoped_lock lock(mutex_);
  return steps_;
}

bool BatchPlacement::MovesToCpu(ops::Op op) {
  const std::optional<Fallback> step = gpu_.OperatorStep(op);
  if (step) Use(*step);
  return step.has_value();
}

bool BatchPlacement::Recovers(ops::Op op, const std::exception& error) {
  const Fault fault = ClassifyFault(error);
  if (fault.kind != FaultKind::kNoKernel || !gpu_.accelerator().Responds()) return false;
  Use(gpu_.MoveOperator(op, fault.reason));
  return true;
}

void BatchPlacement::Use(const Fallback& step) {
  if (!allowed_) throw FallbackPolicy::Refusal(step);
  AddStep(moved_, step);
  of_model_->Add(step);
}

}  // namespace boxserve
