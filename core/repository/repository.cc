#include "core/repository/repository.h"

#include <algorithm>
#include <utility>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/settings/model_yaml.h"

namespace boxserve {
namespace {

template <typename Map>
std::vector<std::string> NamesIn(const Map& models) {
  std::vector<std::string> names;
  names.reserve(models.size());
  for (const auto& [name, value] : models) names.push_back(name);
  return names;
}

Error NoSuchModel(std::string_view name, const std::vector<std::string>& names) {
  const std::string missing =
      name.empty() ? "There is no model" : "There is no model " + Quoted(name);
  if (names.empty()) {
    return {Code::kNotFound,
            "{}: the model folder is empty. `boxserve-models pull yolo11n --to DIR` fetches one.",
            missing};
  }
  return {Code::kNotFound, "{}. {}The models are {}.", missing, DidYouMean(name, names),
          ListSome(names)};
}

}  // namespace

std::string Repository::Watch::Stamp(const ModelFiles& files) const {
  return FileStamp(files.model) + FileStamp(files.yaml) + FileStamp(files.rival_yaml) +
         FileStamp(labels_file);
}

Repository::Repository(const EngineOptions& options, Runtime& runtime, Observer& observer)
    : options_(options), runtime_(runtime), observer_(observer) {}

std::map<std::string, ModelFiles> Repository::Scan() const {
  if (options_.models.empty()) return {};
  auto folder = ScanModels(options_.models);
  for (auto& [name, files] : folder) {
    if (options_.model_config.empty()) break;
    ModelFiles configured = FindModelYaml(options_.model_config, name, files.model);
    if (!configured.yaml.empty()) files = std::move(configured);
  }
  if (options_.only_model.empty()) return folder;
  const auto only = folder.find(options_.only_model);
  if (only == folder.end()) throw NoSuchModel(options_.only_model, NamesIn(folder));
  return {*only};
}

void Repository::Start() {
  const auto folder = Scan();
  if (!options_.default_model.empty() && !folder.contains(options_.default_model)) {
    throw Error(Code::kNotFound, "--default-model: {}",
                NoSuchModel(options_.default_model, NamesIn(folder)).what());
  }
  if (folder.empty() && !options_.models.empty()) log::Warning("{}", NoSuchModel("", {}).what());
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [name, files] : folder) entries_.try_emplace(name);
    scanned_ = true;
  }
  Sync(folder, /*at_once=*/true);
  watcher_ = std::jthread([this](const std::stop_token& stop) { WatchFolder(stop); });
}

void Repository::RequestReload() {
  const std::scoped_lock lock(mutex_);
  reload_requested_ = true;
  wake_.notify_one();
}

void Repository::WatchFolder(const std::stop_token& stop) {
  std::string last_trouble;
  while (true) {
    std::unique_lock lock(mutex_);
    const auto requested = [&] { return reload_requested_; };
    if (options_.poll_interval.count() > 0) {
      wake_.wait_for(lock, stop, options_.poll_interval, requested);
    } else {
      wake_.wait(lock, stop, requested);
    }
    if (stop.stop_requested()) return;
    const bool at_once = std::exchange(reload_requested_, false);
    lock.unlock();

    try {
      Sync(Scan(), at_once);
      last_trouble.clear();
    } catch (const Error& error) {
      // A volume that is away for a moment must not unload anything.
      if (std::exchange(last_trouble, error.what()) != error.what()) {
        log::Warning("Keeping the loaded models. {}", error.what());
      }
    }
  }
}

// Unless asked to act at once, it acts only on what has stayed the same since the last look, so
// that a file is not read in the middle of a copy, nor a model dropped in the middle of a swap.
void Repository::Sync(const std::map<std::string, ModelFiles>& folder, bool at_once) {
  for (const auto& [name, files] : folder) {
    if (stopped_) return;
    Watch& watch = watches_[name];
    const std::string stamp = watch.Stamp(files);
    const bool settled = std::exchange(watch.last_stamp, stamp) == stamp;
    const bool changed = stamp != watch.tried_stamp;
    if (at_once ? changed || !Find(name).error.empty() : changed && settled) {
      Load(name, files, watch);
    }
  }
  for (auto watch = watches_.begin(); watch != watches_.end();) {
    const bool missing = !folder.contains(watch->first);
    if (missing && (std::exchange(watch->second.last_stamp, "").empty() || at_once)) {
      Remove(watch->first);
      watch = watches_.erase(watch);
    } else {
      ++watch;
    }
  }
}

void Repository::Load(const std::string& name, const ModelFiles& files, Watch& watch) {
  {
    const std::scoped_lock lock(mutex_);
    entries_.try_emplace(name);
  }
  const auto started = Clock::now();
  const std::string model_stamp = FileStamp(files.model);
  const std::string stamp = model_stamp + FileStamp(files.yaml) + FileStamp(files.rival_yaml);
  std::optional<std::string> labels_stamp;
  std::shared_ptr<Model> model;
  std::string failure;
  try {
    watch.labels_file.clear();
    RequireOneYaml(files);
    const auto config =
        files.yaml.empty() ? ModelConfig() : ReadModelYaml(files.yaml, watch.labels_file);
    labels_stamp = FileStamp(watch.labels_file);
    for (const auto& unread : files.unread_yamls) {
      if (unread == watch.labels_file) continue;
      log::Warning("Model {} does not read {}. To use it, make it the model's only YAML, {}.",
                   Quoted(name), Quoted(unread.filename().native()), Quoted(name + ".yaml"));
    }
    model = runtime_.Load(name, files.model, config, {});
    if (FileStamp(files.model) != model_stamp) {
      throw Error(Code::kUnavailable, "The file changed while it was read. It will be read again.");
    }
  } catch (const std::exception& error) {
    model.reset();
    failure = ValidUtf8(error.what());
  }
  watch.tried_stamp = stamp + labels_stamp.value_or(FileStamp(watch.labels_file));

  observer_.OnModelLoad(name, model != nullptr);
  if (model) {
    log::Info("Model {} is ready: {}, {} ({:.1f} s)", Quoted(name), model->spec().family,
              model->spec().variant, std::chrono::duration<double>(Clock::now() - started).count());
  } else {
    const char* outcome = Find(name).model ? ", so its previous version keeps serving" : "";
    log::Write(log::Level::kError,
               fmt::format("Model {} failed to load{}: {}", Quoted(name), outcome, failure));
  }

  const std::scoped_lock lock(mutex_);
  Entry& entry = entries_.at(name);
  entry.error = failure;
  if (model) {
    entry.model.swap(model);  // The old one is freed after the lock is released.
    ++entry.generation;
  }
}

void Repository::Remove(const std::string& name) {
  std::unique_lock lock(mutex_);
  const auto removed = entries_.extract(name);
  lock.unlock();
  if (removed) log::Info("Model {} was removed", Quoted(name));
}

std::string Repository::DefaultName() const {
  if (!options_.default_model.empty()) return options_.default_model;
  if (entries_.size() == 1) return entries_.begin()->first;
  // A stray or broken file beside the only real model does not make the choice ambiguous.
  const auto usable = [](const auto& entry) {
    return entry.second.model || entry.second.error.empty();
  };
  if (std::ranges::count_if(entries_, usable) != 1) return "";
  return std::ranges::find_if(entries_, usable)->first;
}

Repository::Found Repository::Find(std::string_view name) const {
  const std::scoped_lock lock(mutex_);
  if (!scanned_) throw Error(Code::kUnavailable, "The server is starting. Try again shortly.");
  const std::string wanted = name.empty() ? DefaultName() : std::string(name);
  if (wanted.empty() && !entries_.empty()) {
    throw Error(Code::kInvalidArgument,
                "The request names no model, and the server has several: {}. Name one, or start "
                "the server with --default-model.",
                ListSome(NamesIn(entries_)));
  }
  const auto entry = entries_.find(wanted);
  if (entry == entries_.end()) throw NoSuchModel(wanted, NamesIn(entries_));
  return {entry->first, entry->second.model, entry->second.error};
}

std::vector<ModelInfo> Repository::List() const {
  std::unique_lock lock(mutex_);
  const auto entries = entries_;
  const std::string default_name = DefaultName();
  lock.unlock();

  std::vector<ModelInfo> models;
  for (const auto& [name, entry] : entries) {
    ModelInfo& info = models.emplace_back();
    info.name = name;
    info.state = entry.error.empty() ? ModelState::kLoading : ModelState::kFailed;
    info.error = entry.error;
    info.is_default = name == default_name;
    info.generation = entry.generation;
    if (!entry.model) continue;
    info.state = ModelState::kReady;
    info.spec = entry.model->spec();
    info.replicas = entry.model->Replicas();
    info.fallbacks = entry.model->Fallbacks();
  }
  return models;
}

bool Repository::AnyReady() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(entries_, [](const auto& entry) { return !!entry.second.model; });
}

}  // namespace boxserve
