#include "core/serving/gpu_replica.h"

#include <algorithm>
#include <cmath>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/network/graph_rewrites.h"

namespace boxserve {
namespace {

std::optional<Fallback> FindStep(const std::vector<Fallback>& steps, FallbackKind kind) {
  const auto found = std::ranges::find(steps, kind, &Fallback::kind);
  return found == steps.end() ? std::nullopt : std::optional(*found);
}

// With its context alive, cuDNN or cuBLAS most often failed to allocate for itself.
bool MayLackMemory(const Fault& fault) {
  return fault.kind == FaultKind::kOutOfMemory || fault.kind == FaultKind::kLibrary;
}

// Returns how a device's results differ from the CPU's, or nothing if they agree.
std::optional<std::string> Disagreement(const Evidence& device, const Evidence& cpu,
                                        Precision precision) {
  // Scores after a threshold can flip on rounding alone, so they count only if nothing else can.
  const std::optional<double> deviation =
      cpu.dense.empty() ? Deviation(device, cpu) : Deviation(device.dense, cpu.dense);
  if (!deviation) return "the model gives nothing to check its results by";
  if (std::isinf(*deviation)) return fmt::format("{} gives NaN or infinity", Name(precision));
  if (*deviation <= Tolerance(precision)) return std::nullopt;
  return fmt::format("{} strays from the CPU's fp32 by {:.2g}, where {} is allowed",
                     Name(precision), *deviation, Tolerance(precision));
}

}  // namespace

// Governs our operators for one run, and records which of them moved.
class GpuReplica::OperatorPlacement : public ops::Placement {
 public:
  explicit OperatorPlacement(GpuReplica& replica) : replica_(replica) {}

  bool MovesToCpu(ops::Op op) override {
    const std::optional<Fallback> step = replica_.gpu_.OperatorStep(op);
    if (step) Use(*step);
    return step.has_value();
  }

  bool Recovers(ops::Op op, const std::exception& error) override {
    const Fault fault = ClassifyFault(error);
    if (fault.kind != FaultKind::kNoKernel || replica_.gpu_.IsPoisoned()) return false;
    Use(replica_.gpu_.MoveOperator(op, fault.reason));
    return true;
  }

  // The interpreter rewraps whatever passes through it, so a refusal is kept here as well.
  void RethrowRefusal() const {
    if (refused_) throw FallbackPolicy::Refusal(*refused_);
  }

  const std::vector<Fallback>& moved() const { return moved_; }

 private:
  void Use(const Fallback& step) {
    if (!replica_.setup_.policy.allowed()) {
      refused_ = step;
      RethrowRefusal();
    }
    if (!AddStep(moved_, step)) return;
    const std::scoped_lock lock(replica_.mutex_);
    AddStep(replica_.steps_, step);
  }

  GpuReplica& replica_;
  std::vector<Fallback> moved_;
  std::optional<Fallback> refused_;
};

GpuReplica::GpuReplica(Gpu& gpu, const Setup& setup)
    : gpu_(gpu), setup_(setup), precision_(setup.precision), max_batch_(setup.max_batch) {
  const std::scoped_lock stepping(stepping_);
  Place();
}

std::optional<Fallback> GpuReplica::Obstacle() const {
  if (auto lost = gpu_.lost()) return lost;
  const std::scoped_lock lock(mutex_);
  if (Clock::now() >= rested_at_) return std::nullopt;
  if (auto moved = FindStep(steps_, FallbackKind::kModelMoved)) return moved;
  return FindStep(steps_, FallbackKind::kOutOfMemory);
}

Capacity GpuReplica::capacity() const {
  const bool takes_work = !Obstacle();
  const std::scoped_lock lock(mutex_);
  return {max_batch_, takes_work};
}

std::optional<ReplicaInfo> GpuReplica::Info() const {
  const std::optional<Fallback> obstacle = Obstacle();
  if (obstacle && obstacle->kind != FallbackKind::kOutOfMemory) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  return ReplicaInfo{gpu_.name(), precision_, max_batch_};
}

std::vector<Fallback> GpuReplica::Steps() const {
  const std::optional<Fallback> lost = gpu_.lost();
  const std::scoped_lock lock(mutex_);
  return lost ? std::vector{*lost} : steps_;
}

Fallback GpuReplica::Take(FallbackKind kind, std::string subject, std::string reason) {
  Fallback step = {kind, gpu_.name(), std::move(subject), std::move(reason)};
  setup_.policy.Take(setup_.model, step);
  const std::scoped_lock lock(mutex_);
  std::erase_if(steps_, [&](const Fallback& old) { return old.SameStep(step); });
  steps_.push_back(step);
  return step;
}

void GpuReplica::Place() {
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(steps_,
                  [](const Fallback& step) { return step.kind == FallbackKind::kModelMoved; });
  }
  while (const std::optional<Fault> fault = TryPlacing()) {
    if (!StepDown(*fault)) break;
  }
  gpu_.MarkUsed();
}

std::optional<Fault> GpuReplica::TryPlacing() {
  if (gpu_.lost()) return Fault{FaultKind::kSticky};
  if (!gpu_.Has(precision_)) {
    return Fault{FaultKind::kNoPrecision,
                 fmt::format("a card of compute capability {} has no {}",
                             gpu_.Info().compute_capability, Name(precision_))};
  }
  auto predictor = std::make_shared<Predictor>(setup_.tuned.portable);
  predictor->destination.accelerator = &gpu_.accelerator();
  predictor->compute = &gpu_.compute();
  bool baked_device = false;
  const auto rewrite = [&](GraphPtr& graph) {
    baked_device = NamesDevice(graph);
    if (precision_ != Precision::kFp32) LowerPrecision(graph, precision_);
    if (plain_attention_) UsePlainAttention(graph);
  };

  std::optional<OperatorPlacement> placement;
  try {
    gpu_.Enter();
    placement.emplace(*this);
    predictor->network = predictor->network->Rewritten(rewrite, gpu_.accelerator().torch_device());
    const Evidence evidence = predictor->ExamineProbe();
    gpu_.accelerator().Synchronize();
    if (auto problem = Disagreement(evidence, setup_.tuned.reference, precision_)) {
      return Fault{FaultKind::kNoPrecision, *std::move(problem)};
    }
  } catch (const std::exception& error) {
    if (placement) placement->RethrowRefusal();
    return setup_.devices.Diagnose(gpu_, error);
  }
  if (baked_device) {
    log::Info("Model {}: the device baked into the file is rewritten to {}.", Quoted(setup_.model),
              gpu_.name());
  }
  const std::scoped_lock lock(mutex_);
  predictor_ = std::move(predictor);
  return std::nullopt;
}

// Takes the smallest step that may cure `fault`, and returns whether the card is worth another try.
bool GpuReplica::StepDown(const Fault& fault) {
  if (fault.kind == FaultKind::kSticky) {
    if (!setup_.policy.allowed()) throw FallbackPolicy::Refusal(gpu_.lost().value());
    return false;
  }
  if (fault.kind == FaultKind::kOutOfMemory) {
    Rest(fault.reason);
    return false;
  }

  const bool lowers = precision_ != Precision::kFp32;
  const bool unfuses = !lowers && fault.kind == FaultKind::kNoAttentionKernel && !plain_attention_;
  Take(lowers    ? FallbackKind::kPrecisionLowered
       : unfuses ? FallbackKind::kPlainAttention
                 : FallbackKind::kModelMoved,
       lowers ? std::string(Name(precision_)) : "", fault.reason);
  const std::scoped_lock lock(mutex_);
  predictor_.reset();
  if (lowers) precision_ = precision_ == Precision::kBf16 ? Precision::kFp16 : Precision::kFp32;
  plain_attention_ |= unfuses;
  if (lowers || unfuses) return true;
  // A library's failure may be a nearly full card's, so that is tried again, ever more rarely.
  constexpr int kMostRetries = 10;
  const bool may_pass = MayLackMemory(fault) && retries_ < kMostRetries;
  rested_at_ = may_pass ? Clock::now() + setup_.retry_interval * (1 << retries_++)
                        : Clock::time_point::max();
  return false;
}

void GpuReplica::Rest(const std::string& reason) {
  gpu_.ReleaseCaches();
  Take(FallbackKind::kOutOfMemory, "", reason);
  const std::scoped_lock lock(mutex_);
  rested_at_ = Clock::now() + setup_.retry_interval;
}

// Not even one picture had fitted, so the batch was not the cause, and its size is learnt afresh.
void GpuReplica::EndRest() {
  const std::scoped_lock lock(mutex_);
  if (Clock::now() < rested_at_ || !FindStep(steps_, FallbackKind::kOutOfMemory)) return;
  std::erase_if(steps_, [](const Fallback& step) {
    return step.kind == FallbackKind::kOutOfMemory || step.kind == FallbackKind::kBatchHalved;
  });
  max_batch_ = setup_.max_batch;
  log::Info("Model {} runs on {} again", Quoted(setup_.model), gpu_.name());
}

Replay GpuReplica::RelieveMemory(const std::string& reason, Inputs inputs) {
  const int size = static_cast<int>(inputs.size());
  if (size == 1) {
    if (!Obstacle()) Rest(reason);
    if (const auto step = FindStep(Steps(), FallbackKind::kOutOfMemory)) {
      AddStep(inputs[0]->replayed_after, *step);
    }
    return {.on_cpu = true};
  }
  gpu_.ReleaseCaches();
  if (size <= capacity().max_batch) {  // Otherwise the card's other lane has just halved it.
    Take(FallbackKind::kBatchHalved, "", fmt::format("from {} to {}: {}", size, size / 2, reason));
    const std::scoped_lock lock(mutex_);
    max_batch_ = size / 2;
  }
  return {};
}

Replay GpuReplica::Recover(const Fault& fault, Inputs inputs, const Predictor* failed) {
  if (MayLackMemory(fault)) return RelieveMemory(fault.reason, inputs);
  if (fault.kind == FaultKind::kNotDevice) {
    if (inputs.size() > 1 || !setup_.policy.allowed()) {
      throw Error(Code::kInternal, "The model failed on this picture, on {}: {}", gpu_.name(),
                  fault.reason);
    }
    // A branch that the check at load never took may mix devices. Only the CPU can tell.
    inputs[0]->suspected = {FallbackKind::kModelMoved, gpu_.name(), "", fault.reason};
    return {.on_cpu = true};
  }
  if ((fault.kind == FaultKind::kSticky || failed == predictor_.get()) && StepDown(fault)) Place();
  // The picture itself may have set off a sticky fault, and must not be offered to the next card.
  return {.on_cpu = fault.kind == FaultKind::kSticky};
}

// Null if the card cannot take the model now. One that was full at load gets its first try here.
std::shared_ptr<const Predictor> GpuReplica::PlacedPredictor() {
  const std::scoped_lock stepping(stepping_);
  if (!predictor_ && !Obstacle()) Place();
  return Obstacle() ? nullptr : predictor_;
}

std::variant<BatchDone, Replay> GpuReplica::Run(Inputs inputs) {
  const std::shared_ptr<const Predictor> predictor = PlacedPredictor();
  // A card that is still too full to place the model must not be offered the same batch at once.
  if (!predictor) return Replay{.on_cpu = !gpu_.lost()};
  if (std::ssize(inputs) > capacity().max_batch) return Replay{};

  BatchDone done{
      .execution = {.device = gpu_.name(), .precision = Info().value_or(ReplicaInfo()).precision}};
  std::vector<Fallback> moved;
  const auto attempt = [&]() -> std::optional<Fault> {
    OperatorPlacement placement(*this);
    try {
      gpu_.Enter();
      done.found = predictor->Run(inputs, done.execution.times);
    } catch (const std::exception& error) {
      placement.RethrowRefusal();
      return setup_.devices.Diagnose(gpu_, error);
    }
    moved = placement.moved();
    return std::nullopt;
  };
  std::shared_lock sharing(gpu_.memory());
  std::optional<Fault> fault = attempt();
  sharing.unlock();
  if (fault && inputs.size() == 1 && MayLackMemory(*fault)) {
    // The other lane's batch may be what fills the card, and that is no reason to leave it.
    const std::scoped_lock alone(gpu_.memory());
    gpu_.ReleaseCaches();
    fault = attempt();
  }
  gpu_.MarkUsed();

  const std::scoped_lock stepping(stepping_);
  if (fault) return Recover(*fault, inputs, predictor.get());
  EndRest();
  done.execution.fallbacks = Steps();
  std::erase_if(done.execution.fallbacks,
                [](const Fallback& step) { return step.kind == FallbackKind::kOperatorOnCpu; });
  done.execution.fallbacks.insert(done.execution.fallbacks.end(), moved.begin(), moved.end());
  return done;
}

}  // namespace boxserve
