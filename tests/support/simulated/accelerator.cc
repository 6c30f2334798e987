// FindAccelerators for the simulated cards, which run our CUDA kernels on the emulator.
#include "core/devices/accelerator.h"

#include <ATen/core/Tensor.h>

#include <numeric>
#include <thread>

#include "core/ops/device_kernels.h"
#include "core/ops/placement.h"
#include "kernels/cuda/kernels.h"
#include "tests/support/simulated/backend.h"

namespace boxserve {
namespace {

using ops::Op;
using simulated::Card;

// The architectures of the CUDA flavour's LibTorch.
constexpr std::string_view kBuild =
    "code=sm_50 code=sm_60 code=sm_70 code=sm_75 code=sm_80 code=sm_86 code=sm_90 code=sm_100 "
    "code=sm_120 code=compute_120";

class StreamStopwatch final : public Stopwatch {
 public:
  explicit StreamStopwatch(const Card& card) : card_(card), started_(card.IdleAt()) {}

  void Stop() override { stopped_ = card_.IdleAt(); }

  std::chrono::nanoseconds Elapsed() override {
    std::this_thread::sleep_until(stopped_);
    return stopped_ - started_;
  }

 private:
  const Card& card_;
  Card::TimePoint started_, stopped_;
};

class SimulatedAccelerator final : public Accelerator {
 public:
  explicit SimulatedAccelerator(Card& card) : card_(card) {}

  DeviceInfo Describe() const override {
    return DescribeGpu(card_.index(), "Simulated card", card_.settings().capability,
                        card_.settings().memory_bytes, kBuild);
  }

  Capability capability() const override { return card_.settings().capability; }

  c10::Device torch_device() const override {
    return {c10::DeviceType::PrivateUse1, static_cast<c10::DeviceIndex>(card_.index())};
  }

  void BindThread() override {
    card_.CheckNotLost();
    card_.panel().has_context = 1;
    simulated::SetCurrentCard(card_.index());
  }

  at::Tensor Upload(const at::Tensor& host) override {
    card_.panel().uploaded_bytes += static_cast<int64_t>(host.nbytes());
    return host.to(torch_device());
  }

  void Synchronize() override {
    std::this_thread::sleep_until(card_.IdleAt());
    card_.CheckNotLost();
  }

  std::unique_ptr<Stopwatch> StartStopwatch() override {
    return std::make_unique<StreamStopwatch>(card_);
  }

  std::optional<int64_t> BytesBeforeSpilling() override {
    if (!card_.settings().wsl) return std::nullopt;
    return card_.settings().memory_bytes - card_.panel().taken_bytes;
  }

  void LimitMemory(int64_t bytes) override {
    card_.CheckNotLost();
    card_.LimitMemory(bytes);
  }

  // Of all cards, as in LibTorch, so that a lost one fails it for the others. Like any call
  // into CUDA, it makes a context on the calling thread's current one.
  void ReleaseCaches() override {
    simulated::CurrentCard().panel().has_context = 1;
    for (Card& card : Card::All()) card.ReleaseCache();
  }

  bool Responds() override { return !card_.lost(); }

 private:
  Card& card_;
};

// A card's "stream" is the card itself.
void* StreamOf(c10::Device device) { return &Card::All().at(device.index()); }

// What a card with a wrong kernel makes of the right result.
void Spoil(const kernels::NmsArgs& args) { std::iota(args.kept, args.kept + args.counts[0], 0); }

void Spoil(const kernels::YoloArgs& args) {
  const int columns = 6 + args.extras;
  for (int row = 1; row < args.counts[0]; ++row)
    std::copy_n(args.rows, 4, args.rows + row * columns);
}

template <typename Args>
void Spoil(const Args& /*args*/) {
  TORCH_CHECK(false, "only nms and yolo_detect can be made wrong");
}

template <typename Args>
void PutOnCards(Op op, kernels::Kernel<Args>& kernel) {
  kernel = [op, emulated = kernel](const Args& args, kernels::Context& context) {
    Card& card = *static_cast<Card*>(context.stream());
    card.BeginOperation();
    if (card.settings().missing.contains(Name(op))) simulated::ThrowNoKernelImage();
    emulated(args, context);
    if (card.settings().wrong.contains(Name(op))) Spoil(args);
  };
}

}  // namespace

AcceleratorScan FindAccelerators() {
  simulated::RegisterBackend();
  kernels::Table table = kernels::cuda::Kernels();
  PutOnCards(Op::kLetterbox, table.letterbox);
  PutOnCards(Op::kYoloDetect, table.yolo_detect);
  PutOnCards(Op::kNms, table.nms);
  PutOnCards(Op::kRoiAlign, table.roi_align);
  PutOnCards(Op::kGenerateProposals, table.generate_proposals);
  PutOnCards(Op::kCollectRpnProposals, table.collect_rpn_proposals);
  PutOnCards(Op::kDistributeFpnProposals, table.distribute_fpn_proposals);
  PutOnCards(Op::kBboxTransform, table.bbox_transform);
  PutOnCards(Op::kBoxWithNmsLimit, table.box_with_nms_limit);
  PutOnCards(Op::kBatchPermutation, table.batch_permutation);
  ops::RegisterDeviceKernels(c10::DeviceType::PrivateUse1, table, StreamOf);

  AcceleratorScan scan;
  for (Card& card : Card::All()) scan.found.push_back(std::make_unique<SimulatedAccelerator>(card));
  if (scan.found.empty()) scan.why_none = "no simulated card was asked for";
  return scan;
}

}  // namespace boxserve
