// Answers each line of JSON on its input with one: runner.py describes both.
#include <ATen/Context.h>
#include <fmt/ranges.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "core/formats/onnx/operators/operator.h"
#include "core/formats/onnx/reader.h"
#include "core/formats/source.h"
#include "core/network/memory_cap.h"
#include "core/ops/device_kernels.h"
#include "kernels/cuda/kernels.h"
#include "tests/support/simulated/backend.h"

namespace boxserve {
namespace {

using Json = nlohmann::json;

Json ToJson(const at::Tensor& tensor) {
  const at::Tensor host = tensor.cpu().contiguous();
  const auto* bytes = static_cast<const unsigned char*>(host.const_data_ptr());
  return {{"type", c10::getDtypeNames(host.scalar_type()).first},
          {"shape", host.sizes().vec()},
          {"on_gpu", !tensor.is_cpu()},
          {"bytes", fmt::format("{:02x}", fmt::join(bytes, bytes + host.nbytes(), ""))}};
}

Json Run(const Json& request) {
  const std::unique_ptr<Source> source = OpenSource(request.at("model").get<std::string>(), {});
  const c10::Device device =
      request.at("gpu") ? c10::Device(c10::DeviceType::PrivateUse1, 0) : c10::kCPU;
  const onnx::Model inputs = onnx::ReadModel(request.at("inputs").get<std::string>());
  std::vector<c10::IValue> arguments;
  for (const std::string& name : source->signature.input_names) {
    arguments.emplace_back(inputs.graph.constants.at(name).to(device));
  }
  const std::shared_ptr<const Network> network = source->Untouched()->MovedTo(device);

  const auto& waits = simulated::CurrentGpu().panel().host_waits;
  const int64_t waits_before = waits;
  const c10::IValue output = network->Forward(std::move(arguments), {});
  Json reply = {{"host_waits", waits - waits_before}};
  for (const c10::IValue& one :
       output.isTuple() ? output.toTupleRef().elements().vec() : std::vector{output}) {
    reply["outputs"].push_back(ToJson(one.toTensor()));
  }
  return reply;
}

}  // namespace
}  // namespace boxserve

int main() {
  using namespace boxserve;
  MemoryCap::Install();
  at::globalContext().setAllowTF32CuDNN(false);
  simulated::RegisterBackend();
  ops::RegisterDeviceKernels(c10::DeviceType::PrivateUse1, kernels::cuda::Kernels(), nullptr);
  std::cout << Json(onnx::OperatorNames()) << '\n' << std::flush;
  for (std::string line; std::getline(std::cin, line);) {
    Json reply;
    try {
      reply = Run(Json::parse(line));
    } catch (const std::exception& error) {
      reply["error"] = error.what();
    }
    std::cout << reply.dump(-1, ' ', true, Json::error_handler_t::replace) << '\n' << std::flush;
  }
}
