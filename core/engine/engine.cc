#include "core/engine/engine.h"

#include <algorithm>
#include <random>
#include <utility>

#include "core/api/params.h"
#include "core/base/text.h"
#include "core/engine/pass_runner.h"
#include "core/engine/task.h"
#include "core/image/decode.h"
#include "core/repository/repository.h"
#include "core/scheduling/admission.h"
#include "core/scheduling/worker_pool.h"

namespace boxserve {
namespace {

std::string NewRequestId() {
  thread_local std::mt19937_64 random((uint64_t{std::random_device()()} << 32) |
                                      std::random_device()());
  return fmt::format("{:016x}", random());
}

int64_t ByteCount(const ImageSource& source) {
  const auto* encoded = std::get_if<EncodedImage>(&source);
  return std::ssize(encoded ? encoded->bytes : std::get<RawImage>(source).pixels);
}

}  // namespace

class Engine::Impl {
 public:
  Impl(EngineOptions options, std::unique_ptr<Runtime> runtime, Observer& observer)
      : options_(std::move(options)),
        runtime_(std::move(runtime)),
        observer_(observer),
        admission_(options_.limits, stalls_),
        repository_(options_, runtime_, observer) {}

  void Start() {
    runtime_->Start();
    runner_.emplace(PassRunner::Context{options_, *runtime_, observer_, admission_, stalls_,
                                        [this](Pass& pass) { Finish(pass); }});
    // Two at least, so that one huge image does not hold up all the others.
    workers_.emplace(std::max(2, runtime_->cores()));
    threads_started_ = true;
    repository_.Start();
  }

  void Detect(Request request, std::shared_ptr<Observation> seen, Callback done) {
    auto task = std::make_shared<Task>(std::move(request), std::move(done), std::move(seen));
    task->arrived = Clock::now();
    try {
      Accept(*task);
    } catch (const std::exception&) {
      return task->done({task->claim.model, task->request.id, CurrentError()});
    }
    if (task->served) {
      workers_->Post([this, task] { Decode(task); });
    } else {
      WaitForModel(task);
    }
  }

  void Drain() {
    admission_.Close();
    repository_.catalog().StartDraining();
    if (threads_started_) runner_->StartDraining();
    admission_.WaitUntilAnswered();
  }

 private:
  friend class Engine;

  // Everything that can refuse a request without decoding it, or loading its model.
  void Accept(Task& task) {
    Request& request = task.request;
    const size_t id_size = request.id.size();
    if (id_size == 0 || id_size > kLongestRequestId) request.id = NewRequestId();
    Catalog::Match match = repository_.catalog().Use(request.model);
    task.claim.model = match.name;
    if (match.state == ModelState::kLoading) {
      throw Error(Code::kUnavailable, "Model {} is loading. Try again shortly.",
                  Quoted(match.name));
    }
    if (match.state == ModelState::kFailed) throw FailedToLoad(match.name, match.error);
    if (id_size > kLongestRequestId) {
      throw Error(Code::kInvalidArgument, "request_id has {} bytes. Keep it to {}.", id_size,
                  kLongestRequestId);
    }
    task.served = std::move(match.served);
    if (task.served) SetParams(task);

    task.stored_size = ProbeImage(request.image);
    task.claim.bytes = ByteCount(request.image) + request.other_bytes;
    task.claim.image_pixels = task.stored_size.pixels();
    task.claim.pixels = task.stored_size.pixels();
    if (task.served) task.claim = ClaimWithPasses(task, options_.limits.max_tiles);
    admission_.Admit(task.claim);
  }

  void SetParams(Task& task) const {
    const ModelSpec& spec = task.served->model->spec();
    task.params = ResolveParams(task.request, spec);
    LimitInputSize(task.params, spec, options_.limits.max_input_size);
  }

  void WaitForModel(const std::shared_ptr<Task>& task) {
    const auto resume = [this, task](ModelWaiter::Answer answer) {
      if (auto* error = std::get_if<Error>(&answer)) return Complete(*task, std::move(*error));
      task->served = std::get<std::shared_ptr<const ServedModel>>(std::move(answer));
      try {
        SetParams(*task);
        admission_.Enlarge(task->claim, ClaimWithPasses(*task, options_.limits.max_tiles));
      } catch (const std::exception&) {
        return Complete(*task, CurrentError());
      }
      workers_->Post([this, task] { Decode(task); });
    };
    repository_.catalog().AddWaiter(
        {.name = task->claim.model,
         .reason_to_give_up = [task] { return ReasonToShed(task->request); },
         .resume = resume});
  }

  void Decode(const std::shared_ptr<Task>& task) {
    if (auto reason = ReasonToShed(task->request)) return Complete(*task, *std::move(reason));
    const auto started = Clock::now();
    Jobs passes;
    try {
      const bool core_to_spare = runtime_->cores() > 1 && admission_.usage().requests == 1;
      passes = PreparePasses(task, options_.limits.max_tiles, core_to_spare);
    } catch (const std::exception&) {
      return Complete(*task, CurrentError());
    }
    task->decode_time = Clock::now() - started;
    runner_->Submit(std::move(passes));
  }

  void Finish(Pass& pass) {
    pass.input.image = {};
    const size_t unfinished = --pass.task->unfinished;
    if (unfinished > 0) return;
    if (pass.task->passes.size() == 1) return Conclude(*pass.task);
    // Merging tiles can take a while, and this lane may already have its next batch.
    workers_->Post([this, task = pass.task] { Conclude(*task); });
  }

  void Conclude(Task& task) {
    std::variant<Response, Error> result;
    try {
      result = task.Conclude();
    } catch (const std::exception&) {
      result = CurrentError();
    }
    Complete(task, std::move(result));
  }

  void Complete(Task& task, std::variant<Response, Error> result) {
    task.frame = {};
    admission_.Release(task.claim, Clock::now() - task.arrived);
    task.done({task.claim.model, task.request.id, std::move(result)});
    task.done = nullptr;
    admission_.Answered();
  }

  const EngineOptions options_;
  const std::shared_ptr<Runtime> runtime_;
  Observer& observer_;
  StallRecord stalls_;
  Admission admission_;
  std::atomic<bool> threads_started_ = false;
  // Each of these may still be returning from a call into the one before it, so they end in
  // reverse.
  std::optional<PassRunner> runner_;
  std::optional<WorkerPool> workers_;
  Repository repository_;
};

Engine::Engine(EngineOptions options, std::unique_ptr<Runtime> runtime, Observer& observer)
    : impl_(std::make_unique<Impl>(std::move(options), std::move(runtime), observer)) {}

Engine::~Engine() { Drain(); }

void Engine::Start() { impl_->Start(); }

void Engine::Detect(Request request, Callback done) {
  impl_->Detect(std::move(request), nullptr, std::move(done));
}

void Engine::Detect(Request request, std::shared_ptr<Observation> seen, Callback done) {
  impl_->Detect(std::move(request), std::move(seen), std::move(done));
}

void Engine::Reload() { impl_->repository_.RequestReload(); }

void Engine::Drain() { impl_->Drain(); }

bool Engine::Ready() const {
  return !impl_->admission_.closed() && impl_->repository_.catalog().Ready();
}

std::optional<std::string> Engine::ReasonToRestart() const {
  if (const int stuck = impl_->stalls_.summary().stuck; stuck > 0) {
    return fmt::format("{} of the runs that stalled cannot be stopped", stuck);
  }
  if (impl_->repository_.loader().out_of_threads()) return "too many loads hang";
  return std::nullopt;
}

void Engine::ReleaseWorkingMemory() {
  if (impl_->threads_started_) impl_->runtime_->ReleaseWorkingMemory();
}

std::vector<ModelInfo> Engine::ListModels() const {
  std::vector<ModelInfo> models = impl_->repository_.catalog().List();
  for (ModelInfo& model : models) model.queue_depth = impl_->admission_.QueueDepth(model.name);
  return models;
}

ModelInfo Engine::GetModel(std::string_view name) const {
  const std::string found = impl_->repository_.catalog().Resolve(name);
  for (ModelInfo& model : ListModels()) {
    if (model.name == found) return std::move(model);
  }
  throw Error(Code::kNotFound, "Model {} has just been removed.", Quoted(found));
}

std::vector<DeviceInfo> Engine::ListDevices() const { return impl_->runtime_->Devices(); }

Engine::Load Engine::InFlight() const {
  const Admission::Usage usage = impl_->admission_.usage();
  return {usage.requests, usage.bytes, usage.pixels};
}

}  // namespace boxserve
