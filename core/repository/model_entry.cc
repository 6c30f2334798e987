#include "core/repository/model_entry.h"

#include <algorithm>

#include "core/api/file_formats.h"
#include "core/base/text.h"

namespace boxserve {
namespace {

void DescribeStalls(const StallRecord::Summary& stalls, ModelInfo& info) {
  info.stalled_runs = stalls.stalled;
  info.stuck_runs = stalls.stuck;
  if (stalls.stuck >= kMostStuckRunsOfModel) info.state = ModelState::kFailed;
  if (!info.error.empty()) return;
  if (stalls.stuck > 0) {
    info.error = fmt::format(
        "{} of its runs stalled and cannot be stopped. Replace the model, and restart the server.",
        stalls.stuck);
  } else if (stalls.latest_stalled) {
    info.error = "Its latest run stalled: it took longer than --stall-timeout, and was stopped.";
  }
}

}  // namespace

std::string DefaultName(const ModelEntries& entries, const std::string& default_model) {
  if (!default_model.empty()) return default_model;
  if (entries.size() == 1) return entries.begin()->first;
  // A stray or broken file beside the only real model does not make the choice ambiguous.
  const auto usable = [](const auto& entry) { return entry.second.state() != ModelState::kFailed; };
  if (std::ranges::count_if(entries, usable) == 1)
    return std::ranges::find_if(entries, usable)->first;
  // Release 0.1.0 did not see ONNX files, and its callers must get the model that they got then.
  const auto torchscript = [&](const auto& entry) {
    return usable(entry) && !IsOnnxFile(entry.second.files.model);
  };
  if (std::ranges::count_if(entries, torchscript) != 1) return "";
  return std::ranges::find_if(entries, torchscript)->first;
}

ModelEntries::iterator ResolveName(ModelEntries& entries, std::string_view name,
                                   const std::string& default_model) {
  const std::string wanted = name.empty() ? DefaultName(entries, default_model) : std::string(name);
  if (wanted.empty() && !entries.empty()) {
    throw Error(Code::kInvalidArgument,
                "The request names no model, and the server has several: {}. Name one, or start "
                "the server with --default-model.",
                ListSome(NamesIn(entries)));
  }
  const auto entry = entries.find(wanted);
  if (entry == entries.end()) throw NoSuchModel(wanted, NamesIn(entries));
  return entry;
}

ModelInfo DescribeEntry(const std::string& name, const ModelEntry& entry) {
  ModelInfo info = {
      .name = name, .state = entry.state(), .error = entry.error, .generation = entry.generation};
  if (info.state != ModelState::kReady) return info;
  info.unloaded = !entry.served;
  info.stale = !entry.error.empty();
  if (entry.served) {
    info.replicas = entry.served->model->Replicas();
    info.fallbacks = entry.served->model->Fallbacks();
    info.memory_bytes = entry.served->memory_bytes;
  }
  if (entry.loaded) {
    info.spec = entry.loaded->spec;
    DescribeStalls(entry.loaded->stalls->summary(), info);
  }
  return info;
}

}  // namespace boxserve
