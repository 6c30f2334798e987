#include "core/engine/engine.h"

#include <algorithm>
#include <random>
#include <utility>

#include "core/api/params.h"
#include "core/base/text.h"
#include "core/engine/task.h"
#include "core/image/decode.h"
#include "core/repository/repository.h"
#include "core/scheduling/admission.h"
#include "core/scheduling/dispatcher.h"
#include "core/scheduling/worker_pool.h"

namespace boxserve {
namespace {

Pass& AsPass(const std::unique_ptr<Job>& job) { return static_cast<Pass&>(*job); }

std::string NewRequestId() {
  thread_local std::mt19937_64 random((uint64_t{std::random_device()()} << 32) |
                                      std::random_device()());
  return fmt::format("{:016x}", random());
}

int64_t ByteCount(const ImageSource& source) {
  const auto* encoded = std::get_if<EncodedImage>(&source);
  return std::ssize(encoded ? encoded->bytes : std::get<RawImage>(source).pixels);
}

// The exception being handled, as a caller may see it.
Error CurrentError() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {Code::kResourceExhausted,
            "The server ran out of memory. Send a smaller image, or lower --max-pixels-in-flight."};
  } catch (const std::exception& error) {
    return {Code::kInternal, "{}", ValidUtf8(error.what())};
  }
}

// Why the request should not run any more, if it should not.
std::optional<Error> ReasonToShed(const Request& request) {
  if (request.cancelled && *request.cancelled) {
    return Error(Code::kCancelled, "The request was cancelled before it ran.");
  }
  if (Clock::now() < request.deadline) return std::nullopt;
  return Error(Code::kDeadlineExceeded,
               "The deadline passed before the request could run. Allow longer, or add capacity.");
}

}  // namespace

class Engine::Impl {
 public:
  Impl(EngineOptions options, std::unique_ptr<Runtime> runtime, Observer& observer)
      : options_(std::move(options)),
        runtime_(std::move(runtime)),
        observer_(observer),
        admission_(options_.limits),
        repository_(options_, *runtime_, observer) {}

  void Start() {
    runtime_->Start();
    const std::vector<Lanes> lanes = runtime_->DeviceLanes();
    cpu_device_ = static_cast<int>(lanes.size()) - 1;
    fewest_cores_ = std::max(1, runtime_->cores() / lanes.back().per_target);
    dispatcher_.emplace(
        lanes, options_.max_batch_wait,
        Dispatcher::Handlers{.run = [this](Batch& batch) { return Run(batch); },
                             .shed = [this](std::unique_ptr<Job> job) { Shed(AsPass(job)); }});
    // Two at least, so that one huge picture does not hold up all the others.
    workers_.emplace(std::max(2, runtime_->cores()));
    repository_.Start();
    started_ = true;
  }

  void Detect(Request request, Callback done) {
    auto task = std::make_shared<Task>(std::move(request), std::move(done));
    task->arrived = Clock::now();
    try {
      Accept(*task);
    } catch (const std::exception&) {
      return task->done({task->claim.model, task->request.id, CurrentError()});
    }
    workers_->Post([this, task] { Decode(task); });
  }

 private:
  friend class Engine;

  // Everything that can refuse a request without decoding it.
  void Accept(Task& task) {
    Request& request = task.request;
    const size_t id_size = request.id.size();
    if (id_size == 0 || id_size > kLongestRequestId) request.id = NewRequestId();
    auto [name, model, load_error] = repository_.Find(request.model);
    task.claim.model = name;
    if (!model && load_error.empty()) {
      throw Error(Code::kUnavailable, "Model {} is loading. Try again shortly.", Quoted(name));
    }
    if (!model) {
      throw Error(Code::kFailedPrecondition, "Model {} failed to load: {}", Quoted(name),
                  load_error);
    }
    if (id_size > kLongestRequestId) {
      throw Error(Code::kInvalidArgument, "request_id has {} bytes. Keep it to {}.", id_size,
                  kLongestRequestId);
    }
    task.model = std::move(model);
    task.params = ResolveParams(request, task.model->spec());

    const Size size = ProbeImage(request.image);
    task.claim.bytes = ByteCount(request.image);
    task.claim.pixels = size.pixels();
    if (request.tiling) {
      for (const Window& tile : PlanTiles(size, *request.tiling, task.model->spec().native_side,
                                          options_.limits.max_tiles)) {
        ++task.claim.passes;
        task.claim.tile_pixels += tile.size.pixels();
      }
    }
    admission_.Admit(task.claim);
  }

  void Decode(const std::shared_ptr<Task>& task) {
    if (auto reason = ReasonToShed(task->request)) return Complete(*task, *std::move(reason));
    const auto started = Clock::now();
    Jobs passes;
    try {
      passes = PreparePasses(task, options_.limits.max_tiles);
    } catch (const std::exception&) {
      return Complete(*task, CurrentError());
    }
    task->decode_time = Clock::now() - started;
    dispatcher_->Submit(std::move(passes));
  }

  void Shed(Pass& pass) {
    pass.result().error = ReasonToShed(pass.task->request);
    Finish(pass);
  }

  // A lone request gets every core, and a crowd one each, which wastes less on synchronising.
  int CoresFor(size_t batch_size) const {
    const int cores = runtime_->cores();
    const int share = cores * static_cast<int>(batch_size) / admission_.usage().passes;
    return std::clamp(share, fewest_cores_, cores);
  }

  std::function<void()> Run(Batch& batch) {
    std::vector<Input*> inputs;
    inputs.reserve(batch.jobs.size());
    for (const auto& job : batch.jobs) inputs.push_back(&AsPass(job).input);
    const Task& first = *AsPass(batch.jobs.front()).task;
    const auto started = Clock::now();
    try {
      auto result = first.model->Run(batch.device, inputs, {.cores = CoresFor(inputs.size())});
      if (const auto* replay = std::get_if<Replay>(&result)) {
        for (const auto& job : batch.jobs) {
          if (replay->on_cpu) job->pinned_device = cpu_device_;
        }
        return nullptr;
      }
      auto& [found, execution] = std::get<BatchDone>(result);
      execution.batch_size = static_cast<int>(inputs.size());
      observer_.OnBatch(first.claim.model, execution.device, execution.batch_size);
      for (size_t i = 0; i < inputs.size(); ++i) {
        Task::PassResult& own = AsPass(batch.jobs[i]).result();
        own.found.detections = std::move(found.at(i).detections);
        own.started = started;
        own.execution = execution;
        for (const Fallback& step : inputs[i]->replayed_after)
          AddStep(own.execution.fallbacks, step);
      }
    } catch (const std::exception&) {
      const Error error = CurrentError();
      if (error.code() == Code::kInternal && inputs.size() > 1) {
        // One picture may be the cause, and must not take its neighbours with it.
        for (const auto& job : batch.jobs) job->alone = true;
        return nullptr;
      }
      for (const auto& job : batch.jobs) AsPass(job).result().error = error;
    }
    return [this, jobs = std::make_shared<Jobs>(std::exchange(batch.jobs, {}))] {
      for (const auto& job : *jobs) Finish(AsPass(job));
    };
  }

  void Finish(Pass& pass) {
    pass.input.image = {};
    if (--pass.task->unfinished > 0) return;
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
    admission_.Release(task.claim, Clock::now() - task.arrived);
    std::exchange(task.done, nullptr)({task.claim.model, task.request.id, std::move(result)});
    admission_.Answered();
  }

  const EngineOptions options_;
  const std::unique_ptr<Runtime> runtime_;
  Observer& observer_;
  Admission admission_;
  Repository repository_;
  std::atomic<bool> started_ = false;
  int cpu_device_ = 0;
  int fewest_cores_ = 1;
  std::optional<Dispatcher> dispatcher_;
  std::optional<WorkerPool> workers_;
};

Engine::Engine(EngineOptions options, std::unique_ptr<Runtime> runtime, Observer& observer)
    : impl_(std::make_unique<Impl>(std::move(options), std::move(runtime), observer)) {}

Engine::~Engine() { Drain(); }

void Engine::Start() { impl_->Start(); }

void Engine::Detect(Request request, Callback done) {
  impl_->Detect(std::move(request), std::move(done));
}

void Engine::Reload() { impl_->repository_.RequestReload(); }

void Engine::Drain() {
  impl_->repository_.StopLoading();
  impl_->admission_.CloseAndWait();
}

bool Engine::Ready() const {
  return impl_->started_ && !impl_->admission_.closed() && impl_->repository_.AnyReady();
}

std::vector<ModelInfo> Engine::ListModels() const {
  std::vector<ModelInfo> models = impl_->repository_.List();
  for (ModelInfo& model : models) model.queue_depth = impl_->admission_.QueueDepth(model.name);
  return models;
}

ModelInfo Engine::GetModel(std::string_view name) const {
  const std::string found = impl_->repository_.Find(name).name;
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
