// `boxserve inspect` and `boxserve doctor`: both start an engine and print what it found.
#include <fmt/ranges.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/engine/engine.h"
#include "core/serving/torch_runtime.h"
#include "server/cli/commands.h"
#include "server/cli/json.h"
#include "server/cli/table.h"
#include "server/state_names.h"
#include "server/translate.h"

namespace boxserve::cli {
namespace {

struct Findings {
  std::vector<DeviceInfo> devices;
  std::vector<ModelInfo> models;
};

Findings Examine(EngineOptions options) {
  options.poll_interval = {};
  Observer observer;
  Engine engine(options, MakeTorchRuntime(options.device, observer), observer);
  engine.Start();
  return {engine.ListDevices(), engine.ListModels()};
}

std::string Placement(const ModelInfo& model) {
  std::vector<std::string> replicas;
  replicas.reserve(model.replicas.size());
  for (const ReplicaInfo& replica : model.replicas) {
    replicas.push_back(fmt::format("{} ({}, batch {})", replica.device, Name(replica.precision),
                                   replica.max_batch));
  }
  return fmt::format("{}", fmt::join(replicas, ", "));
}

std::string Describe(const Fallback& step) {
  return fmt::format("{} on {}{}: {}", Name(step.kind), step.device,
                     step.subject.empty() ? "" : " (" + step.subject + ")", step.reason);
}

std::string Defaults(const ModelSpec& spec) {
  std::string text = fmt::format("min_score {}", spec.min_score);
  if (spec.nms_iou) text += fmt::format(", nms_iou {}", *spec.nms_iou);
  return text + fmt::format(", max_detections {}", spec.max_detections);
}

std::string BakedIn(const ModelSpec& spec) {
  std::vector<std::string> limits;
  if (spec.lowest_min_score > 0) {
    limits.push_back(fmt::format("min_score {}", spec.lowest_min_score));
  }
  if (spec.baked_nms_iou) limits.push_back(fmt::format("nms_iou {}", *spec.baked_nms_iou));
  if (spec.most_detections) {
    limits.push_back(fmt::format("max_detections {}", *spec.most_detections));
  }
  return fmt::format("{}", fmt::join(limits, ", "));
}

Rows ModelRows(const ModelInfo& model) {
  const ModelSpec& spec = model.spec;
  const std::string input =
      spec.input_size.pixels() == 0
          ? "sized by the shorter side"
          : fmt::format("{}x{}, {}", spec.input_size.width, spec.input_size.height,
                        spec.dynamic_size ? "dynamic" : "fixed");
  const std::string labels = spec.labels.empty()
                                 ? "none; classes go by number"
                                 : fmt::format("{}: {}", spec.labels.size(), ListSome(spec.labels));
  std::string outputs = spec.has_oriented_boxes ? "oriented boxes" : "boxes";
  if (spec.keypoint_count > 0) outputs += fmt::format(", {} keypoints", spec.keypoint_count);
  if (spec.has_masks) outputs += ", masks";

  Rows rows = {{"family", spec.family},
               {"variant", spec.variant},
               {"input", input},
               {"outputs", outputs},
               {"labels", labels},
               {"defaults", Defaults(spec)},
               {"baked in", BakedIn(spec)},
               {"runs on", Placement(model)},
               {"memory", fmt::format("about {} MiB", (model.memory_bytes >> 20) + 1)}};
  for (const Fallback& step : model.fallbacks) rows.push_back({"fallback", Describe(step)});
  for (const std::string& note : spec.notes) rows.push_back({"note", note});
  std::erase_if(rows, [](const auto& row) { return row[1].empty(); });
  return rows;
}

Rows DeviceRows(const std::vector<DeviceInfo>& devices) {
  Rows rows = {{"device", "state", "description", "capability", "memory", "precisions"}};
  for (const DeviceInfo& device : devices) {
    std::string precisions;
    for (const Precision precision : device.precisions) {
      precisions += fmt::format("{} ", Name(precision));
    }
    const double gibibytes = static_cast<double>(device.memory_bytes) / (1 << 30);
    rows.push_back({device.name, std::string(Name(device.state)), device.description,
                    device.compute_capability,
                    gibibytes > 0 ? fmt::format("{:.1f} GiB", gibibytes) : "", precisions});
  }
  return rows;
}

Rows OperatorRows(const std::vector<DeviceInfo>& devices) {
  Rows rows = {{"operator"}};
  for (const DeviceInfo& device : devices) {
    if (device.operators.empty()) continue;
    rows[0].push_back(device.name);
    for (const OperatorPlacement& placement : device.operators) {
      auto row = std::find_if(rows.begin() + 1, rows.end(),
                              [&](const auto& other) { return other[0] == placement.name; });
      if (row == rows.end()) row = rows.insert(row, {placement.name});
      row->resize(rows[0].size());
      row->back() = placement.on_device ? "works" : "falls back";
    }
  }
  return rows;
}

Rows PlacementRows(const std::vector<ModelInfo>& models) {
  Rows rows = {{"model", "state", "family", "runs on"}};
  for (const ModelInfo& model : models) {
    rows.push_back(
        {model.name, std::string(Name(model.state)), model.spec.family, Placement(model)});
  }
  return rows;
}

// Each finding with its cure. What holds for a whole device is not repeated for every model.
std::vector<std::string> Advise(const Findings& findings) {
  std::vector<std::string> advice;
  std::vector<Fallback> device_steps;
  const auto add = [&](const Fallback& step, const std::string& prefix) {
    const std::string text = prefix + Describe(step);
    advice.push_back(fmt::format("{}{} {}", text, text.ends_with('.') ? "" : ".", Cure(step.kind)));
  };
  for (const DeviceInfo& device : findings.devices) {
    if (device.state != DeviceState::kReady) {
      const bool lost = device.state == DeviceState::kLost;
      device_steps.push_back({lost ? FallbackKind::kDeviceLost : FallbackKind::kDeviceSkipped,
                              device.name, "", device.reason});
    }
    for (const OperatorPlacement& placement : device.operators) {
      if (placement.on_device) continue;
      device_steps.push_back(
          {FallbackKind::kOperatorOnCpu, device.name, placement.name, placement.reason});
    }
  }
  for (const Fallback& step : device_steps) add(step, "");
  for (const ModelInfo& model : findings.models) {
    if (!model.error.empty()) advice.push_back(fmt::format("{}: {}", model.name, model.error));
    for (const Fallback& step : model.fallbacks) {
      const auto same = [&](const Fallback& other) { return other.SameStep(step); };
      if (std::ranges::none_of(device_steps, same)) add(step, model.name + ": ");
    }
  }
  return advice;
}

void PrintReport(const Findings& findings, const std::vector<std::string>& advice) {
  fmt::print("Devices\n{}", Table(DeviceRows(findings.devices)));
  for (const DeviceInfo& device : findings.devices) {
    if (device.state == DeviceState::kReady && !device.reason.empty()) {
      fmt::print("{}", Table({{device.reason}}));
    }
  }
  fmt::print("\nOperators\n{}", Table(OperatorRows(findings.devices)));
  if (!findings.models.empty()) fmt::print("\nModels\n{}", Table(PlacementRows(findings.models)));
  fmt::print("\nWhat to do\n");
  if (advice.empty()) fmt::print("  Nothing: no fallback is needed.\n");
  for (const std::string& sentence : advice) fmt::print("  - {}\n", Printable(sentence));
}

}  // namespace

int Inspect(const DescribeOptions& options) {
  const std::filesystem::path& file = options.engine.models;
  std::error_code error;
  if (!std::filesystem::is_regular_file(file, error)) {
    throw Error(Code::kInvalidArgument, "'{}' is not a file: {}.", file.string(),
                error ? error.message() : "for a folder, use `boxserve doctor --models DIR`");
  }
  const ModelInfo model = Examine(options.engine).models.at(0);
  if (options.json) {
    Json description = JsonOf(ToProto(model));
    description["notes"] = model.spec.notes;
    PrintJsonLine(description);
  }
  if (model.state != ModelState::kReady) throw Error(Code::kFailedPrecondition, "{}", model.error);
  if (!options.json) {
    fmt::print("{} is served as {}\n{}", Printable(file.string()), Quoted(model.name),
               Table(ModelRows(model)));
  }
  return 0;
}

int Doctor(const DescribeOptions& options) {
  const Findings findings = Examine(options.engine);
  std::vector<std::string> advice = Advise(findings);
  if (!options.engine.models.empty() && findings.models.empty()) {
    advice.push_back(fmt::format("'{}' holds no model. Add one with `boxserve-models pull`.",
                                 options.engine.models.string()));
  }
  if (options.json) {
    Json report = JsonOf(ToProto(findings.devices));
    report.update(JsonOf(ToProto(findings.models)));
    report["advice"] = advice;
    PrintJsonLine(report);
  } else {
    PrintReport(findings, advice);
  }
  return std::ranges::count(findings.models, ModelState::kFailed, &ModelInfo::state) == 0 ? 0 : 1;
}

}  // namespace boxserve::cli
