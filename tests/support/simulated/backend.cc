// A LibTorch backend whose tensors lie in host memory. Every operator is the CPU's, called on
// aliases of the same memory, after the checks that CUDA's would make.
#include "tests/support/simulated/backend.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/resize_native.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/library.h>

#include <cstring>
#include <thread>

#include "tests/support/simulated/arithmetic.h"

namespace boxserve::simulated {
namespace {

using at::Tensor;

constexpr c10::DeviceType kType = c10::DeviceType::PrivateUse1;
constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

thread_local c10::DeviceIndex current_index = 0;

Gpu& GpuOf(c10::Device device) {
  const auto index = static_cast<uint8_t>(device.has_index() ? device.index() : current_index);
  TORCH_CHECK(index < Gpu::All().size(), "CUDA error: invalid device ordinal");
  return Gpu::All()[index];
}

std::string CudaName(c10::Device device) {
  return device.is_cpu() ? "cpu" : "cuda:" + std::to_string(GpuOf(device).index());
}

struct Guard final : c10::impl::NoOpDeviceGuardImpl<kType> {
  c10::Device getDevice() const override { return {kType, current_index}; }
  void setDevice(c10::Device device) const override { SetCurrentGpu(GpuOf(device).index()); }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    current_index = device.index();
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device before = getDevice();
    setDevice(device);
    return before;
  }
  c10::DeviceIndex deviceCount() const noexcept override {
    return static_cast<c10::DeviceIndex>(Gpu::All().size());
  }
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
};

struct Allocator final : c10::Allocator {
  struct Block {
    Gpu& gpu;
    int64_t bytes;
    void* data;
  };

  c10::DataPtr allocate(size_t bytes) override {
    Gpu& gpu = CurrentGpu();
    if (bytes > 0) gpu.Allocate(static_cast<int64_t>(bytes));
    auto* block = new Block{gpu, static_cast<int64_t>(bytes), c10::alloc_cpu(bytes)};
    // A GPU's memory is not fresh. All ones are NaN, or -1, to whatever reads it before writing.
    if (bytes > 0) std::memset(block->data, 0xFF, bytes);
    return {block->data, block, Free, {kType, current_index}};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  static void Free(void* context) {
    const std::unique_ptr<Block> block(static_cast<Block*>(context));
    block->gpu.Free(block->bytes);
    c10::free_cpu(block->data);
  }
};

Tensor Empty(c10::IntArrayRef size, std::optional<at::ScalarType> type,
             std::optional<at::Layout> /*layout*/, std::optional<c10::Device> device,
             std::optional<bool> /*pinned*/, std::optional<at::MemoryFormat> format) {
  const c10::DeviceGuard guard(device.value());
  return at::detail::empty_generic(size, c10::GetAllocator(kType), kKeys,
                                   c10::dtype_or_default(type), format);
}

Tensor EmptyStrided(c10::IntArrayRef size, c10::IntArrayRef stride,
                    std::optional<at::ScalarType> type, std::optional<at::Layout> /*layout*/,
                    std::optional<c10::Device> device, std::optional<bool> /*pinned*/) {
  const c10::DeviceGuard guard(device.value());
  return at::detail::empty_strided_generic(size, stride, c10::GetAllocator(kType), kKeys,
                                           c10::dtype_or_default(type));
}

const Tensor& Resize(const Tensor& tensor, c10::IntArrayRef size,
                     std::optional<at::MemoryFormat> format) {
  const c10::DeviceGuard guard(tensor.device());
  return at::native::resize_(tensor, size, format);
}

// A CPU tensor over the same memory. An empty one is made anew, so that operators can resize it.
Tensor OnHost(const Tensor& tensor) {
  if (!tensor.defined() || tensor.is_cpu()) return tensor;
  const auto options = tensor.options().device(at::kCPU);
  if (tensor.numel() == 0) return at::empty(tensor.sizes(), options);
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), options);
}

Tensor OnGpu(const Tensor& host, c10::Device device) {
  if (!host.defined()) return host;
  Tensor tensor = at::empty_like(host, host.options().device(device));
  OnHost(tensor).copy_(host);
  return tensor;
}

Tensor CopyFrom(const Tensor& from, const Tensor& to, bool non_blocking) {
  for (const Tensor& side : {from, to}) {
    if (side.is_cpu()) continue;
    Gpu& gpu = GpuOf(side.device());
    gpu.BeginOperation();
    if (to.is_cpu() || (from.is_cpu() && !non_blocking)) ++gpu.panel().host_waits;
  }
  if (to.is_cpu()) std::this_thread::sleep_until(GpuOf(from.device()).IdleAt());
  OnHost(to).copy_(OnHost(from));
  return to;
}

void Begin(c10::Device device, std::string_view name) {
  Gpu& gpu = GpuOf(device);
  gpu.BeginOperation();
  TORCH_CHECK_NOT_IMPLEMENTED(
      !gpu.settings().missing.contains(name), "Could not run '", name,
      "' with arguments from the 'CUDA' backend. This could be because the operator doesn't exist "
      "for this backend.");
}

// As on CUDA, a CPU tensor with no dimensions may go anywhere.
void CheckSameDevice(c10::Device device, const Tensor& tensor) {
  if (!tensor.defined() || (tensor.is_cpu() && tensor.dim() == 0)) return;
  TORCH_CHECK(tensor.device() == device,
              "Expected all tensors to be on the same device, but found at least two devices, ",
              CudaName(device), " and ", CudaName(tensor.device()), "!");
}

// Applies `change` to a tensor, or to each of a list's, and leaves any other value as it is.
c10::IValue MapTensors(const c10::IValue& value,
                       const std::function<Tensor(const Tensor&)>& change) {
  if (value.isTensor()) return change(value.toTensor());
  if (!value.isList()) return value;
  const c10::impl::GenericList list = value.toList().copy();
  for (size_t i = 0; i < list.size(); ++i) list.set(i, MapTensors(list.get(i), change));
  return list;
}

c10::Device FindGpu(const std::vector<c10::IValue>& arguments) {
  std::optional<c10::Device> found;
  for (const c10::IValue& argument : arguments) {
    if (!found && argument.isDevice() && !argument.toDevice().is_cpu()) found = argument.toDevice();
    MapTensors(argument, [&](const Tensor& tensor) {
      if (!found && tensor.defined() && !tensor.is_cpu()) found = tensor.device();
      return tensor;
    });
  }
  return found.value();
}

void RunOnHost(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const std::vector<c10::IValue> given = torch::jit::pop(*stack, schema.arguments().size());
  const c10::Device device = FindGpu(given);
  Begin(device, schema.name());
  if (schema.name() == "aten::_local_scalar_dense" || schema.name() == "aten::nonzero") {
    ++GpuOf(device).panel().host_waits;
  }

  std::vector<c10::IValue> hosted;
  for (const c10::IValue& argument : given) {
    // CUDA moves the indices of x[indices] to the GPU by itself.
    const bool indices = argument.isOptionalTensorList();
    hosted.push_back(argument.isDevice() ? c10::Device(at::kCPU)
                                         : MapTensors(argument, [&](const Tensor& tensor) {
                                             if (!indices) CheckSameDevice(device, tensor);
                                             return OnHost(tensor);
                                           }));
  }
  torch::jit::Stack results = hosted;
  RoundFactors(GpuOf(device), schema.name(), results);
  op.callBoxed(results);
  SpoilIfWrong(GpuOf(device), schema.name(), results);

  for (size_t r = 0; r < results.size(); ++r) {
    const c10::AliasInfo* alias = schema.returns()[r].alias_info();
    if (alias == nullptr) {
      stack->push_back(
          MapTensors(results[r], [&](const Tensor& host) { return OnGpu(host, device); }));
      continue;
    }
    TORCH_INTERNAL_ASSERT(alias->isWrite(), "the simulated GPU lacks the view ", schema.name());
    const auto written = std::ranges::find_if(schema.arguments(), [&](const c10::Argument& one) {
      return one.alias_info() != nullptr && *one.alias_info() == *alias;
    });
    const Tensor& target = given.at(written - schema.arguments().begin()).toTensor();
    const Tensor& host = results[r].toTensor();
    if (target.numel() == 0 || target.sizes() != host.sizes()) {
      const Tensor values = host.clone();
      OnHost(Resize(target, values.sizes(), std::nullopt)).copy_(values);
    }
    stack->emplace_back(target);
  }
}

Tensor Convolution(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
                   c10::IntArrayRef stride, c10::IntArrayRef padding, c10::IntArrayRef dilation,
                   bool transposed, c10::IntArrayRef output_padding, int64_t groups, bool benchmark,
                   bool /*deterministic*/, bool /*cudnn_enabled*/, bool allow_tf32) {
  const c10::Device device = input.is_cpu() ? weight.device() : input.device();
  Begin(device, "aten::convolution");
  const auto host = [&](const Tensor& tensor) {
    if (!tensor.defined()) return tensor;
    CheckSameDevice(device, tensor);
    TORCH_CHECK(tensor.dtype() == input.dtype(), "Input type (", input.dtype(),
                ") and weight type (", tensor.dtype(), ") should be the same");
    return OnHost(tensor);
  };
  return OnGpu(Convolve(GpuOf(device),
                        {host(input), host(weight), host(bias.value_or(Tensor())), stride, padding,
                         dilation, transposed, output_padding, groups, benchmark, allow_tf32}),
               device);
}

Tensor Attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const std::optional<Tensor>& mask, double dropout, bool causal,
                 std::optional<double> scale, bool grouped) {
  const c10::Device device = query.device();
  Begin(device, "aten::scaled_dot_product_attention");
  const Gpu::Settings& settings = GpuOf(device).settings();
  const at::Context& context = at::globalContext();
  const bool ampere = settings.capability >= Capability{8, 0};
  const bool flash = context.userEnabledFlashSDP() && ampere && query.scalar_type() != at::kFloat;
  if (query.dim() == 4 && (flash || context.userEnabledMemEfficientSDP())) {
    TORCH_CHECK(!settings.no_fused_attention && (ampere || query.scalar_type() != at::kBFloat16),
                "cutlassF: no kernel found to launch!");
  } else {
    TORCH_CHECK(context.userEnabledMathSDP(), "No available kernel. Aborting execution.");
  }
  const auto host = [&](const Tensor& tensor) {
    CheckSameDevice(device, tensor);
    return OnHost(tensor);
  };
  const auto host_mask = mask && mask->defined() ? std::optional(host(*mask)) : std::nullopt;
  return OnGpu(at::scaled_dot_product_attention(host(query), host(key), host(value), host_mask,
                                                dropout, causal, scale, grouped),
               device);
}

void Register() {
  // LibTorch keeps pointers to all of these until the process ends.
  static const c10::impl::DeviceGuardImplRegistrar guard(kType, new Guard);
  c10::SetAllocator(kType, new Allocator);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  const auto library = [](const char* name) {
    return new torch::Library(torch::Library::IMPL, name, c10::DispatchKey::PrivateUse1, __FILE__,
                              __LINE__);
  };
  library("_")->fallback(torch::CppFunction::makeFromBoxedFunction<RunOnHost>());
  library("aten")
      ->impl("empty.memory_format", Empty)
      .impl("empty_strided", EmptyStrided)
      .impl("resize_", Resize)
      .impl("_copy_from", CopyFrom)
      .impl("as_strided", at::native::as_strided_tensorimpl)
      .impl("view", at::native::view)
      .impl("_reshape_alias", at::native::_reshape_alias)
      .impl("unfold", at::native::unfold)
      .impl("_convolution", Convolution)
      .impl("scaled_dot_product_attention", Attention);
}

}  // namespace

void RegisterBackend() {
  static std::once_flag once;
  std::call_once(once, Register);
}

Gpu& CurrentGpu() { return Gpu::All().at(current_index); }

void SetCurrentGpu(int index) { current_index = static_cast<c10::DeviceIndex>(index); }

}  // namespace boxserve::simulated
