// Lets bridge.py drive the server's own device and model code. Each call returns JSON, which lasts
// until the next, and holds "error" if the call failed.
#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "core/api/params.h"
#include "core/devices/accelerator.h"
#include "core/network/exported_operators.h"
#include "core/serving/torch_runtime.h"

namespace boxserve {
namespace {

using nlohmann::json;

struct State {
  Observer observer;
  std::unique_ptr<Runtime> runtime;
  std::map<std::string, std::shared_ptr<Model>> models;
};

std::unique_ptr<State> state;

template <typename Body>
const char* Answer(Body body) {
  static std::string text;
  try {
    text = body().dump();
  } catch (const std::exception& error) {
    text = json{{"error", error.what()}}.dump();
  }
  return text.c_str();
}

// As the dispatcher does: the first device that takes work, and again if it asks for a replay.
BatchDone RunToTheEnd(Model& model, Input& input) {
  Input* const batch[] = {&input};
  bool on_cpu = false;
  for (int attempt = 0; attempt < 8; ++attempt) {
    const std::vector<Capacity> capacities = model.Capacities();
    const auto device =
        on_cpu ? capacities.end() - 1 : std::ranges::find_if(capacities, &Capacity::takes_work);
    auto result =
        model.Run(static_cast<int>(device - capacities.begin()), batch, {state->runtime->cores()});
    if (auto* done = std::get_if<BatchDone>(&result)) return std::move(*done);
    on_cpu = std::get<Replay>(result).on_cpu;
  }
  throw std::runtime_error("the picture was replayed again and again");
}

}  // namespace

// For a process that has torchvision's operators too.
extern "C" const char* RegisterKernels() {
  return Answer([] {
    RegisterOperators();
    const AcceleratorScan scan = FindAccelerators();
    return json{{"cards", scan.found.size()}, {"why_none", scan.why_none}};
  });
}

// Returns the operators that the self-test took off a device, with the reasons.
extern "C" const char* Start(const char* device) {
  return Answer([&] {
    state = std::make_unique<State>();
    state->runtime = MakeTorchRuntime(
        {.devices = {device}, .gpu_retry_interval = std::chrono::seconds(1)}, state->observer);
    state->runtime->Start();
    json moved = json::object();
    for (const DeviceInfo& info : state->runtime->Devices()) {
      for (const OperatorPlacement& op : info.operators) {
        if (!op.on_device) moved[op.name] = op.reason;
      }
    }
    return json{{"moved", moved}};
  });
}

extern "C" const char* Load(const char* file, int resizes) {
  return Answer([&] {
    ModelConfig config;
    if (resizes == 0) config.min_size = 0;
    state->models[file] = state->runtime->Load(file, file, config, {});
    return json::object();
  });
}

extern "C" const char* Detect(const char* file, const uint8_t* rgb, int width, int height) {
  return Answer([&] {
    Model& model = *state->models.at(file);
    const Image image = Image::Allocate({width, height});
    std::copy_n(rgb, image.bytes(), image.rgb.get());
    Input input = model.Prepare(image);
    input.params = ResolveParams({}, model.spec());
    const BatchDone done = RunToTheEnd(model, input);

    json rows = json::array();
    for (const Detection& found : done.found.front().detections) {
      const Box& box = found.box;
      rows.push_back({box.x1, box.y1, box.x2, box.y2, found.score, found.class_id});
    }
    json steps = json::object();
    for (const auto& taken : {done.execution.fallbacks, input.replayed_after}) {
      for (const Fallback& step : taken) steps[std::string(Name(step.kind))] = step.reason;
    }
    return json{{"rows", rows}, {"device", done.execution.device}, {"steps", steps}};
  });
}

// Runs every destructor, which must work on a poisoned card too.
extern "C" const char* Stop() {
  return Answer([] {
    state.reset();
    return json::object();
  });
}

}  // namespace boxserve
