#include "core/ladder/ladder.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

namespace boxserve {
namespace {

// After this many, at doubling intervals, a library's failure is not put down to a full GPU.
constexpr int kMostFailedPlacings = 10;

std::optional<Precision> NextSafer(Precision precision) {
  switch (precision) {
    case Precision::kBf16: return Precision::kFp16;
    case Precision::kFp16:
    case Precision::kInt8:
    case Precision::kTf32: return Precision::kFp32;
    case Precision::kFp32: return std::nullopt;
  }
  return std::nullopt;
}

int PowerOfTwoFrom(int number) { return static_cast<int>(std::bit_ceil<unsigned>(number)); }

}  // namespace

Ladder::Ladder(Options options)
    : options_(std::move(options)),
      plan_{options_.precision},
      max_batch_(options_.max_batch),
      right_batch_(options_.max_batch) {}

std::optional<Fallback> Ladder::Obstacle(TimePoint now) const {
  const auto step = [&](FallbackKind kind) {
    return *std::ranges::find(steps_, kind, &Fallback::kind);
  };
  switch (state_) {
    case ReplicaState::kUnplaced:
    case ReplicaState::kServing: return std::nullopt;
    case ReplicaState::kCoolingDown:
      return now < cool_down_ends_ ? std::optional(step(cool_down_cause_)) : std::nullopt;
    case ReplicaState::kMoved: return step(FallbackKind::kModelMoved);
    case ReplicaState::kLost: return step(FallbackKind::kDeviceLost);
  }
  return std::nullopt;
}

int Ladder::PaddedSize(int images) const {
  return std::min(PowerOfTwoFrom(images), options_.max_batch);
}

std::optional<int> Ladder::SizeToCheck(int images, TimePoint now) const {
  if (checked_batch_ < std::min(PaddedSize(images), max_batch_)) {
    return PaddedSize(checked_batch_ + 1);
  }
  if (max_batch_ < right_batch_ && now > batch_may_grow_) return PaddedSize(max_batch_ + 1);
  return std::nullopt;
}

void Ladder::OnPlaced() {
  if (IsFinal()) return;
  checked_batch_ = 1;
  StartServing();
}

void Ladder::StartServing() {
  state_ = ReplicaState::kServing;
  Forget(FallbackKind::kModelMoved);
  Forget(FallbackKind::kOutOfMemory);
}

void Ladder::OnBatchServed(TimePoint now) {
  if (state_ != ReplicaState::kCoolingDown || now < cool_down_ends_) return;
  StartServing();
  // Not even one image had fitted, so the batch was not the cause.
  max_batch_ = right_batch_;
  if (max_batch_ == options_.max_batch) Forget(FallbackKind::kBatchHalved);
}

void Ladder::OnSizePassed(int size) {
  checked_batch_ = std::max(checked_batch_, size);
  max_batch_ = std::max(max_batch_, size);
  if (max_batch_ == options_.max_batch) Forget(FallbackKind::kBatchHalved);
}

void Ladder::OnLost(const Fallback& loss) {
  state_ = ReplicaState::kLost;
  steps_ = {loss};
}

std::optional<Fallback> Ladder::OnPlanFailed(const Plan& plan, const Fault& fault, TimePoint now) {
  if (IsFinal() || plan != plan_) return std::nullopt;
  if (fault.kind == FaultKind::kOutOfMemory) return OnOutOfMemory(1, fault.reason, now);

  state_ = ReplicaState::kUnplaced;
  if (const std::optional<Precision> safer = NextSafer(plan.precision)) {
    plan_.precision = *safer;
    return Record(FallbackKind::kPrecisionLowered, std::string(Name(plan.precision)), fault.reason);
  }
  if (fault.kind == FaultKind::kNoAttentionKernel && !plan.plain_attention) {
    plan_.plain_attention = true;
    return Record(FallbackKind::kPlainAttention, "", fault.reason);
  }
  if (MayLackMemory(fault) && failed_placings_ < kMostFailedPlacings) {
    const auto wait = options_.cool_down * (1 << failed_placings_);
    ++failed_placings_;
    return CoolDown(FallbackKind::kModelMoved, fault.reason, now + wait);
  }
  state_ = ReplicaState::kMoved;
  return Record(FallbackKind::kModelMoved, "", fault.reason);
}

std::optional<Fallback> Ladder::OnOutOfMemory(int images, const std::string& reason,
                                              TimePoint now) {
  if (Obstacle(now) || images > max_batch_) return std::nullopt;
  if (images > 1) return Halve(PaddedSize(images), reason, now);
  return CoolDown(FallbackKind::kOutOfMemory, reason, now + options_.cool_down);
}

std::optional<Fallback> Ladder::OnSizeFailed(int size, const Fault& fault, TimePoint now) {
  if (IsFinal()) return std::nullopt;
  if (!MayLackMemory(fault)) {
    Fallback step = Halve(size, fault.reason, now);
    right_batch_ = max_batch_;
    return step;
  }
  if (size <= max_batch_) return Halve(size, fault.reason, now);
  batch_may_grow_ = now + options_.cool_down;
  return std::nullopt;
}

Fallback Ladder::Record(FallbackKind kind, std::string subject, std::string reason) {
  const Fallback step = {kind, options_.device, std::move(subject), std::move(reason)};
  std::erase_if(steps_, [&](const Fallback& old) { return old.SameStep(step); });
  return steps_.emplace_back(step);
}

void Ladder::Forget(FallbackKind kind) {
  std::erase_if(steps_, [&](const Fallback& step) { return step.kind == kind; });
}

Fallback Ladder::CoolDown(FallbackKind kind, const std::string& reason, TimePoint until) {
  state_ = ReplicaState::kCoolingDown;
  cool_down_cause_ = kind;
  cool_down_ends_ = until;
  return Record(kind, "", reason);
}

Fallback Ladder::Halve(int size, const std::string& reason, TimePoint now) {
  max_batch_ = std::min(max_batch_, PowerOfTwoFrom(size) / 2);
  batch_may_grow_ = now + options_.cool_down;
  return Record(FallbackKind::kBatchHalved, "",
                fmt::format("from {} to {}: {}", size, max_batch_, reason));
}

}  // namespace boxserve
