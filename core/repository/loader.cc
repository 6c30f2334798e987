#include "core/repository/loader.h"

#include <algorithm>
#include <cmath>
#include <system_error>
#include <utility>

#include "core/base/log.h"
#include "core/base/text.h"

namespace boxserve {
namespace {

// Loads that end, requests that are cancelled and models that fall idle do not announce themselves.
constexpr std::chrono::milliseconds kLoaderTick{10};

constexpr size_t kMostAbandonedLoads = 16;
constexpr int kMostAbandonedLoadsOfFile = 2;

double InSeconds(Clock::duration time) { return std::chrono::duration<double>(time).count(); }

}  // namespace

Loader::Loader(const EngineOptions& options, Catalog& catalog, std::shared_ptr<Runtime> runtime,
               Observer& observer)
    : options_(options),
      timeouts_(options),
      catalog_(catalog),
      runtime_(std::move(runtime)),
      observer_(observer),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

Loader::~Loader() {
  thread_.request_stop();
  thread_.join();
  for (Load& load : running_) Abandon(load);
}

bool Loader::out_of_threads() const { return abandoned_count_ >= kMostAbandonedLoads; }

void Loader::Run(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    if (running_.empty() && abandoned_.empty()) {
      const bool has_work = catalog_.WaitForWork(stop);
      if (!has_work) return;
    }
    for (Load& load : running_) {
      Supervise(load);
      catalog_.AnswerWaiters();  // Before the next load that ends can evict this one's model.
    }
    std::erase_if(running_, [](const Load& load) { return !load.thread; });
    std::erase_if(abandoned_, [](const Load& load) { return load.thread->ended(); });
    abandoned_count_ = abandoned_.size();

    catalog_.AnswerWaiters();
    FreeUnusedModels();
    const std::optional<LoadOrder> order = MayStartAnother() ? catalog_.BeginLoad() : std::nullopt;
    if (order) Start(*order);
    std::this_thread::sleep_for(kLoaderTick);
  }
}

void Loader::Supervise(Load& load) {
  const LoadOrder order = load.order;
  const Clock::duration age = Clock::now() - load.started;
  const Catalog::LoadStatus status = catalog_.StatusOf(order);
  if (status.needed && load.thread->ended()) {
    load.thread.reset();
    Conclude(order, age, std::move(*load.result));
  } else if (!status.needed || (status.files_changed && age >= timeouts_.overtake_after)) {
    Abandon(load);
    catalog_.DropLoad(order);
  } else if (timeouts_.fail_after.count() > 0 && age >= timeouts_.fail_after) {
    Abandon(load);
    Conclude(order, age,
             {.error = fmt::format("It was still loading after {:g} s. Check that its files can be "
                                   "read and that it does not loop, or raise --load-timeout.",
                                   InSeconds(timeouts_.fail_after))});
  }
}

void Loader::Abandon(Load& load) {
  load.thread->Abandon(Clock::now() + options_.drain_timeout);
  abandoned_.push_back(std::move(load));
}

void Loader::Conclude(const LoadOrder& order, Clock::duration took, LoadResult result) {
  const std::string& name = order.name;
  observer_.OnModelLoad(name, result.model != nullptr);
  if (!result.model) {
    const char* outcome = catalog_.IsServed(name) ? ", so its previous version keeps serving" : "";
    log::Write(log::Level::kError,
               fmt::format("Model {} failed to load{}: {}", Quoted(name), outcome, result.error));
    catalog_.EndLoad(order, nullptr, result);
    return;
  }

  const ModelSpec& spec = result.model->spec();
  log::Write(log::Level::kInfo,
             fmt::format("Model {} is ready: {}, {} ({:.1f} s)", Quoted(name), spec.family,
                         spec.variant, InSeconds(took)),
             {{"model_digest", result.digest}});
  const int64_t bytes = result.model->memory_bytes();
  if (options_.model_memory_limit_bytes > 0 && bytes > options_.model_memory_limit_bytes) {
    log::Warning("Model {} takes {} MiB, more than --model-memory-limit, so it evicts all others",
                 Quoted(name), bytes >> 20);
  }
  const auto served = std::make_shared<ServedModel>(runtime_, std::move(result.model), name, bytes);
  served->digest = result.digest;
  catalog_.EndLoad(order, served, result);
}

void Loader::FreeUnusedModels() {
  for (ModelMemory::Retired& retired : catalog_.TakeUnusedModels()) {
    const std::string name = retired.served->name;
    retired.served.reset();
    runtime_->ReleaseWorkingMemory();
    if (retired.evicted) log::Info("Model {} was evicted", Quoted(name));
    observer_.OnModelFreed(name, retired.evicted);
  }
}

// The wait doubles with each load that runs, so that models which are merely large do not pile up.
bool Loader::MayStartAnother() const {
  if (running_.empty()) return true;
  const auto wait = timeouts_.overtake_after * std::exp2(running_.size() - 1);
  return Clock::now() - running_.back().started >= wait;
}

void Loader::Start(const LoadOrder& order) {
  const auto same_file = [&](const Load& load) { return load.order.stamp == order.stamp; };
  if (out_of_threads() ||
      std::ranges::count_if(abandoned_, same_file) >= kMostAbandonedLoadsOfFile) {
    Conclude(order, {},
             {.error = "Earlier loads hang and cannot be stopped. Check that the model folder can "
                       "be read, and restart the server."});
    return;
  }
  Load load = {.order = order, .started = Clock::now(), .result = std::make_shared<LoadResult>()};
  try {
    load.thread = std::make_unique<AbandonableThread>(
        [runtime = runtime_, order, result = load.result](const std::stop_token& stop) {
          *result = LoadModel(*runtime, order.name, order.files, stop);
          // Nobody wants it any more, and the runtime may not last beyond this thread.
          if (stop.stop_requested()) result->model.reset();
        });
  } catch (const std::system_error& error) {
    Conclude(order, {}, {.error = fmt::format("No thread can be started: {}.", error.what())});
    return;
  }
  running_.push_back(std::move(load));
}

}  // namespace boxserve
