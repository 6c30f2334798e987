#include "core/ladder/fallback_policy.h"

#include "core/base/log.h"
#include "core/base/text.h"

namespace boxserve {
namespace {

std::string Describe(const Fallback& step) {
  const std::string subject = step.subject.empty() ? "" : fmt::format(" ({})", step.subject);
  const char* stop = step.reason.ends_with('.') || step.reason.ends_with('!') ? "" : ".";
  return fmt::format("{}{} on {}: {}{}", Name(step.kind), subject, step.device, step.reason, stop);
}

}  // namespace

Error FallbackPolicy::Refusal(const Fallback& step) {
  const bool memory =
      step.kind == FallbackKind::kOutOfMemory || step.kind == FallbackKind::kBatchHalved;
  const Code code = memory                                   ? Code::kResourceExhausted
                    : step.kind == FallbackKind::kDeviceLost ? Code::kUnavailable
                                                             : Code::kFailedPrecondition;
  return {code, "--fallback off refuses the step {} {} Or allow the step with --fallback on.",
          Describe(step), Cure(step.kind)};
}

void FallbackPolicy::Take(std::string_view model, const Fallback& step) const {
  if (!allowed_) throw Refusal(step);
  const std::string whose = model.empty() ? "" : " for model " + Quoted(model);
  log::Warning("Fallback{}: {}", whose, Describe(step));
  Repeat(model, step);
}

void FallbackPolicy::Repeat(std::string_view model, const Fallback& step) const {
  observer_.OnFallback(model, step);
}

void FallbackPolicy::Report(const Fallback& step) const {
  if (allowed_) return Take("", step);
  log::Write(log::Level::kError, Refusal(step).what());
}

}  // namespace boxserve
