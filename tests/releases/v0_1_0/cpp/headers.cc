// Compiles as long as a program may use what core/engine.h brought in at release 0.1.0.
#include "core/engine.h"

using namespace boxserve;

template <typename T>
union Unbuilt {
  constexpr Unbuilt() : nothing() {}
  constexpr ~Unbuilt() {}
  char nothing;
  T object;
};

// T has fields of these types in this order, and they can initialise it by position.
template <typename T, typename... Fields>
consteval bool BeginsWith(Fields T::*... fields) {
  const Unbuilt<T> storage;
  const void* const addresses[] = {&(storage.object.*fields)...};
  for (size_t i = 1; i < sizeof...(fields); ++i) {
    if (addresses[i - 1] >= addresses[i]) return false;
  }
  return requires(Fields... values) { T{values...}; };
}

static_assert(BeginsWith<Size, int, int>(&Size::width, &Size::height));
static_assert(BeginsWith<Image, Size, std::shared_ptr<uint8_t[]>>(&Image::size, &Image::rgb));
static_assert(BeginsWith<EncodedImage, std::string_view>(&EncodedImage::bytes));
static_assert(BeginsWith<RawImage, std::string_view, Size, PixelFormat>(&RawImage::pixels,
                                                                        &RawImage::size,
                                                                        &RawImage::format));
static_assert(BeginsWith<ReducedImage, Image, Size>(&ReducedImage::image,
                                                    &ReducedImage::full_size));
static_assert(BeginsWith<Tiling, int, std::optional<float>>(&Tiling::tile_size, &Tiling::overlap));
static_assert(BeginsWith<Window, int, int, Size>(&Window::x, &Window::y, &Window::size));
static_assert(BeginsWith<Box, float, float, float, float>(&Box::x1, &Box::y1, &Box::x2, &Box::y2));
static_assert(BeginsWith<Keypoint, float, float, float>(&Keypoint::x, &Keypoint::y,
                                                        &Keypoint::score));
static_assert(BeginsWith<Mask, int, int, int, int, std::vector<uint32_t>>(
    &Mask::x, &Mask::y, &Mask::width, &Mask::height, &Mask::runs));
static_assert(
    BeginsWith<Detection, Box, float, int, std::string, std::vector<Keypoint>, std::optional<Mask>>(
        &Detection::box, &Detection::score, &Detection::class_id, &Detection::label,
        &Detection::keypoints, &Detection::mask));
static_assert(BeginsWith<Fallback, FallbackKind, std::string, std::string, std::string>(
    &Fallback::kind, &Fallback::device, &Fallback::subject, &Fallback::reason));
static_assert(BeginsWith<OperatorPlacement, std::string, bool, std::string>(
    &OperatorPlacement::name, &OperatorPlacement::on_device, &OperatorPlacement::reason));
static_assert(
    BeginsWith<DeviceInfo, std::string, std::string, DeviceState, std::string, std::string, int64_t,
               std::vector<Precision>, std::vector<OperatorPlacement>>(
        &DeviceInfo::name, &DeviceInfo::description, &DeviceInfo::state, &DeviceInfo::reason,
        &DeviceInfo::compute_capability, &DeviceInfo::memory_bytes, &DeviceInfo::precisions,
        &DeviceInfo::operators));
static_assert(BeginsWith<ModelSpec, std::string, std::string, std::vector<std::string>, int, Size,
                         int, bool, float, std::optional<float>, int, int, bool, int, float,
                         std::optional<int>, std::optional<float>, std::vector<std::string>>(
    &ModelSpec::family, &ModelSpec::variant, &ModelSpec::labels, &ModelSpec::class_count,
    &ModelSpec::input_size, &ModelSpec::native_side, &ModelSpec::dynamic_size,
    &ModelSpec::min_score, &ModelSpec::nms_iou, &ModelSpec::max_detections,
    &ModelSpec::keypoint_count, &ModelSpec::has_masks, &ModelSpec::reduce_jpeg_to,
    &ModelSpec::lowest_min_score, &ModelSpec::most_detections, &ModelSpec::baked_nms_iou,
    &ModelSpec::notes));
static_assert(BeginsWith<ReplicaInfo, std::string, Precision, int>(&ReplicaInfo::device,
                                                                   &ReplicaInfo::precision,
                                                                   &ReplicaInfo::max_batch));
static_assert(BeginsWith<ModelInfo, std::string, ModelState, std::string, bool, int, ModelSpec,
                         std::vector<ReplicaInfo>, std::vector<Fallback>, int>(
    &ModelInfo::name, &ModelInfo::state, &ModelInfo::error, &ModelInfo::is_default,
    &ModelInfo::generation, &ModelInfo::spec, &ModelInfo::replicas, &ModelInfo::fallbacks,
    &ModelInfo::queue_depth));
static_assert(BeginsWith<Limits, int64_t, int, int64_t, int64_t, int, int>(
    &Limits::max_pixels, &Limits::max_requests_in_flight, &Limits::max_bytes_in_flight,
    &Limits::max_pixels_in_flight, &Limits::max_queue, &Limits::max_tiles));
static_assert(BeginsWith<DeviceOptions, std::vector<std::string>, bool, Precision, int, int,
                         int64_t, std::chrono::milliseconds, std::chrono::milliseconds>(
    &DeviceOptions::devices, &DeviceOptions::fallback, &DeviceOptions::precision,
    &DeviceOptions::max_batch, &DeviceOptions::threads, &DeviceOptions::gpu_memory_limit_bytes,
    &DeviceOptions::gpu_idle_release, &DeviceOptions::gpu_retry_interval));
static_assert(BeginsWith<EngineOptions, std::filesystem::path, std::filesystem::path, std::string,
                         std::string, std::chrono::milliseconds, std::chrono::microseconds, Limits,
                         DeviceOptions>(&EngineOptions::models, &EngineOptions::model_config,
                                        &EngineOptions::only_model, &EngineOptions::default_model,
                                        &EngineOptions::poll_interval,
                                        &EngineOptions::max_batch_wait, &EngineOptions::limits,
                                        &EngineOptions::device));
static_assert(
    BeginsWith<Request, std::string, ImageSource, std::optional<float>, std::optional<float>,
               std::optional<int>, std::vector<std::string>, bool, std::optional<Tiling>,
               std::string, Clock::time_point, std::shared_ptr<const std::atomic<bool>>>(
        &Request::model, &Request::image, &Request::min_score, &Request::nms_iou,
        &Request::max_detections, &Request::labels, &Request::with_masks, &Request::tiling,
        &Request::id, &Request::deadline, &Request::cancelled));
static_assert(BeginsWith<StageTimes, Clock::duration, Clock::duration, Clock::duration,
                         Clock::duration, Clock::duration, Clock::duration>(
    &StageTimes::decode, &StageTimes::queue, &StageTimes::preprocess, &StageTimes::inference,
    &StageTimes::postprocess, &StageTimes::total));
static_assert(BeginsWith<Execution, std::string, Precision, int, std::vector<Fallback>, StageTimes,
                         int>(&Execution::device, &Execution::precision, &Execution::batch_size,
                              &Execution::fallbacks, &Execution::times, &Execution::tile_count));
static_assert(BeginsWith<Response, std::vector<Detection>, Size, Execution>(&Response::detections,
                                                                            &Response::image_size,
                                                                            &Response::execution));
static_assert(BeginsWith<Outcome, std::string, std::string, std::variant<Response, Error>>(
    &Outcome::model, &Outcome::request_id, &Outcome::result));
static_assert(BeginsWith<Engine::Load, int, int64_t, int64_t>(&Engine::Load::requests,
                                                              &Engine::Load::bytes,
                                                              &Engine::Load::pixels));

constexpr Precision kPrecisions[] = {Precision::kBf16, Precision::kFp16, Precision::kFp32};
constexpr PixelFormat kPixelFormats[] = {PixelFormat::kRgb, PixelFormat::kBgr, PixelFormat::kRgba,
                                         PixelFormat::kBgra, PixelFormat::kGray};
constexpr DeviceState kDeviceStates[] = {DeviceState::kReady, DeviceState::kSkipped,
                                         DeviceState::kLost};
constexpr ModelState kModelStates[] = {ModelState::kLoading, ModelState::kReady,
                                       ModelState::kFailed};
constexpr FallbackKind kFallbackKinds[] = {
    FallbackKind::kDeviceSkipped,  FallbackKind::kOperatorOnCpu, FallbackKind::kPrecisionLowered,
    FallbackKind::kPlainAttention, FallbackKind::kBatchHalved,   FallbackKind::kOutOfMemory,
    FallbackKind::kModelMoved,     FallbackKind::kDeviceLost};

static_assert(static_cast<int>(Code::kOk) == 0);
static_assert(static_cast<int>(Code::kCancelled) == 1);
static_assert(static_cast<int>(Code::kInvalidArgument) == 3);
static_assert(static_cast<int>(Code::kDeadlineExceeded) == 4);
static_assert(static_cast<int>(Code::kNotFound) == 5);
static_assert(static_cast<int>(Code::kPermissionDenied) == 7);
static_assert(static_cast<int>(Code::kResourceExhausted) == 8);
static_assert(static_cast<int>(Code::kFailedPrecondition) == 9);
static_assert(static_cast<int>(Code::kUnimplemented) == 12);
static_assert(static_cast<int>(Code::kInternal) == 13);
static_assert(static_cast<int>(Code::kUnavailable) == 14);
static_assert(static_cast<int>(Code::kUnauthenticated) == 16);
static_assert(Name(Precision::kFp16) == "fp16");
static_assert(kLongestRequestId >= 256);

class Listener : public Observer {
  void OnBatch(std::string_view, std::string_view, int) override {}
  void OnFallback(std::string_view, const Fallback&) override {}
  void OnModelLoad(std::string_view, bool) override {}
};
Listener listener;

void UseTheEngine(Engine& engine, const Engine& unchanged, Engine::Callback done) {
  engine.Start();
  engine.Detect(Request{}, done);
  engine.Reload();
  engine.Drain();
  bool ready = unchanged.Ready();
  std::vector<ModelInfo> models = unchanged.ListModels();
  ModelInfo model = unchanged.GetModel(std::string_view("name"));
  std::vector<DeviceInfo> devices = unchanged.ListDevices();
  Engine::Load load = unchanged.InFlight();
}

void UseTheFunctions(const ImageSource& source, std::vector<Fallback>& steps,
                     const Fallback& step) {
  Size size = ProbeImage(source);
  Image image = DecodeImage(source);
  ReducedImage reduced = DecodeReduced(source, 640);
  std::vector<Window> tiles = PlanTiles(size, Tiling{}, 640, 64);
  image = Crop(Image::Allocate(size), tiles[0]);
  bool same = size == image.size && size.pixels() < image.bytes();
  bool added = AddStep(steps, step) && step.SameStep(step);
  Error error = Error(Code::kNotFound, "{}", 1).WithRetryAfter(std::chrono::milliseconds(1));
  const std::exception& base = error;
  std::chrono::milliseconds delay = error.retry_after();
  std::string_view names[] = {Name(error.code()), Name(step.kind), Cure(step.kind)};
}

// Last, so that all of the above has to come from core/engine.h alone.
#include "core/detection.h"
#include "core/devices/device_info.h"
#include "core/devices/fallback.h"
#include "core/devices/precision.h"
#include "core/error.h"
#include "core/image/decode.h"
#include "core/image/image.h"
#include "core/models/model_info.h"
#include "core/observer.h"
#include "core/options.h"
#include "core/request.h"
#include "core/tiling/plan.h"
