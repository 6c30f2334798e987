#include "server/translate.h"

#include <google/protobuf/json/json.h>

#include <utility>

#include "core/base/text.h"

namespace boxserve {
namespace {

PixelFormat FromProto(v1::PixelFormat format) {
  switch (format) {
    case v1::PIXEL_FORMAT_UNSPECIFIED:
    case v1::PIXEL_FORMAT_RGB: return PixelFormat::kRgb;
    case v1::PIXEL_FORMAT_BGR: return PixelFormat::kBgr;
    case v1::PIXEL_FORMAT_RGBA: return PixelFormat::kRgba;
    case v1::PIXEL_FORMAT_BGRA: return PixelFormat::kBgra;
    case v1::PIXEL_FORMAT_GRAY: return PixelFormat::kGray;
    default:
      throw Error(Code::kInvalidArgument,
                  "raw_image.format is {}, which this server does not know. Send RGB, BGR, RGBA, "
                  "BGRA or GRAY.",
                  static_cast<int>(format));
  }
}

// Without its bytes.
ImageSource ImageOf(const v1::DetectRequest& message) {
  if (message.has_encoded_image()) return EncodedImage{};
  if (!message.has_raw_image()) {
    throw Error(Code::kInvalidArgument,
                "The request has no image. Set encoded_image or raw_image.");
  }
  const v1::RawImage& raw = message.raw_image();
  return RawImage{{}, {raw.width(), raw.height()}, FromProto(raw.format())};
}

v1::ModelState ToProto(ModelState state) {
  switch (state) {
    case ModelState::kLoading: return v1::MODEL_STATE_LOADING;
    case ModelState::kReady: return v1::MODEL_STATE_READY;
    case ModelState::kFailed: return v1::MODEL_STATE_FAILED;
  }
  return v1::MODEL_STATE_UNSPECIFIED;
}

v1::DeviceState ToProto(DeviceState state) {
  switch (state) {
    case DeviceState::kReady: return v1::DEVICE_STATE_READY;
    case DeviceState::kSkipped: return v1::DEVICE_STATE_SKIPPED;
    case DeviceState::kLost: return v1::DEVICE_STATE_LOST;
  }
  return v1::DEVICE_STATE_UNSPECIFIED;
}

float Milliseconds(Clock::duration time) {
  return std::chrono::duration<float, std::milli>(time).count();
}

void Fill(const Fallback& step, v1::Fallback& message) {
  message.set_kind(Name(step.kind));
  message.set_device(ValidUtf8(step.device));
  message.set_subject(ValidUtf8(step.subject));
  message.set_reason(ValidUtf8(step.reason));
}

void Fill(const Detection& detection, v1::Detection& message) {
  v1::Box& box = *message.mutable_box();
  box.set_x1(detection.box.x1);
  box.set_y1(detection.box.y1);
  box.set_x2(detection.box.x2);
  box.set_y2(detection.box.y2);
  message.set_score(detection.score);
  message.set_class_id(detection.class_id);
  message.set_label(ValidUtf8(detection.label));
  for (const Keypoint& point : detection.keypoints) {
    v1::Keypoint& keypoint = *message.add_keypoints();
    keypoint.set_x(point.x);
    keypoint.set_y(point.y);
    keypoint.set_score(point.score);
  }
  if (detection.mask) {
    v1::Mask& mask = *message.mutable_mask();
    mask.set_x(detection.mask->x);
    mask.set_y(detection.mask->y);
    mask.set_width(detection.mask->width);
    mask.set_height(detection.mask->height);
    mask.mutable_runs()->Assign(detection.mask->runs.begin(), detection.mask->runs.end());
  }
  if (detection.oriented_box) {
    v1::OrientedBox& oriented = *message.mutable_oriented_box();
    oriented.set_center_x(detection.oriented_box->center_x);
    oriented.set_center_y(detection.oriented_box->center_y);
    oriented.set_width(detection.oriented_box->width);
    oriented.set_height(detection.oriented_box->height);
    oriented.set_angle(detection.oriented_box->angle);
  }
}

void Fill(const Execution& execution, v1::Execution& message) {
  message.set_device(ValidUtf8(execution.device));
  message.set_precision(Name(execution.precision));
  message.set_batch_size(execution.batch_size);
  message.set_tile_count(execution.tile_count);
  for (const Fallback& step : execution.fallbacks) Fill(step, *message.add_fallbacks());
  v1::StageTimes& times = *message.mutable_times();
  times.set_decode_ms(Milliseconds(execution.times.decode));
  times.set_queue_ms(Milliseconds(execution.times.queue));
  times.set_preprocess_ms(Milliseconds(execution.times.preprocess));
  times.set_inference_ms(Milliseconds(execution.times.inference));
  times.set_postprocess_ms(Milliseconds(execution.times.postprocess));
  times.set_total_ms(Milliseconds(execution.times.total));
}

void Fill(const DeviceInfo& device, v1::Device& message) {
  message.set_name(ValidUtf8(device.name));
  message.set_description(ValidUtf8(device.description));
  message.set_state(ToProto(device.state));
  message.set_reason(ValidUtf8(device.reason));
  message.set_compute_capability(ValidUtf8(device.compute_capability));
  message.set_memory_bytes(device.memory_bytes);
  for (const Precision precision : device.precisions) message.add_precisions(Name(precision));
  for (const OperatorPlacement& placement : device.operators) {
    v1::OperatorPlacement& added = *message.add_operators();
    added.set_name(ValidUtf8(placement.name));
    added.set_on_device(placement.on_device);
    added.set_reason(ValidUtf8(placement.reason));
  }
}

}  // namespace

OwnedRequest FromProto(v1::DetectRequest message) {
  Request request{.model = message.model(), .image = ImageOf(message)};
  if (message.has_min_score()) request.min_score = message.min_score();
  if (message.has_nms_iou()) request.nms_iou = message.nms_iou();
  if (message.has_max_detections()) request.max_detections = message.max_detections();
  request.labels.assign(message.labels().begin(), message.labels().end());
  request.with_masks = message.with_masks();
  request.id = message.request_id();
  if (message.has_input_size()) request.input_size = message.input_size();
  request.class_ids.assign(message.class_ids().begin(), message.class_ids().end());
  request.label_min_scores = {message.label_min_scores().begin(), message.label_min_scores().end()};
  request.agnostic_nms = message.agnostic_nms();
  if (message.has_tiling()) {
    request.tiling = {.tile_size = message.tiling().tile_size()};
    if (message.tiling().has_overlap()) request.tiling->overlap = message.tiling().overlap();
  }
  std::string& bytes = message.has_raw_image() ? *message.mutable_raw_image()->mutable_pixels()
                                               : *message.mutable_encoded_image();
  return {std::move(request), std::move(bytes)};
}

Reply ToProto(const Outcome& outcome) {
  Reply reply;
  if (const auto* error = std::get_if<Error>(&outcome.result)) {
    *reply.mutable_status() = ToProto(*error, outcome.request_id);
    return reply;
  }
  const auto& response = std::get<Response>(outcome.result);
  v1::DetectResponse& message = *reply.mutable_response();
  for (const Detection& detection : response.detections) Fill(detection, *message.add_detections());
  message.set_image_width(response.image_size.width);
  message.set_image_height(response.image_size.height);
  message.set_model(ValidUtf8(outcome.model));
  message.set_request_id(ValidUtf8(outcome.request_id));
  message.set_truncated(response.truncated);
  message.set_model_digest(response.model_digest);
  Fill(response.execution, *message.mutable_execution());
  return reply;
}

v1::Detection ToProto(const Detection& detection) {
  v1::Detection message;
  Fill(detection, message);
  return message;
}

v1::Status ToProto(const Error& error, std::string_view request_id) {
  v1::Status message;
  message.set_code(static_cast<int>(error.code()));
  message.set_message(ValidUtf8(error.what()));
  message.set_request_id(ValidUtf8(request_id));
  message.set_retry_after_ms(static_cast<int>(error.retry_after().count()));
  return message;
}

v1::Model ToProto(const ModelInfo& model) {
  v1::Model message;
  message.set_name(ValidUtf8(model.name));
  message.set_state(ToProto(model.state));
  message.set_error(ValidUtf8(model.error));
  message.set_is_default(model.is_default);
  message.set_generation(model.generation);
  for (const Fallback& step : model.fallbacks) Fill(step, *message.add_fallbacks());
  message.set_unloaded(model.unloaded);
  message.set_memory_bytes(model.memory_bytes);
  message.set_stalled_runs(model.stalled_runs);
  message.set_stuck_runs(model.stuck_runs);
  const bool never_loaded = model.spec.family.empty();
  if (model.state != ModelState::kReady || never_loaded) return message;

  const ModelSpec& spec = model.spec;
  message.set_family(ValidUtf8(spec.family));
  message.set_variant(ValidUtf8(spec.variant));
  for (const std::string& label : spec.labels) message.add_labels(ValidUtf8(label));
  message.set_input_width(spec.input_size.width);
  message.set_input_height(spec.input_size.height);
  message.set_dynamic_size(spec.dynamic_size);
  message.set_min_score(spec.min_score);
  message.set_lowest_min_score(spec.lowest_min_score);
  if (spec.nms_iou) message.set_nms_iou(*spec.nms_iou);
  message.set_max_detections(spec.max_detections);
  message.set_keypoint_count(spec.keypoint_count);
  message.set_has_masks(spec.has_masks);
  message.set_model_digest(model.digest);
  message.set_input_size_step(spec.input_size_step);
  for (const auto& [label, score] : spec.label_min_scores) {
    (*message.mutable_label_min_scores())[ValidUtf8(label)] = score;
  }
  message.set_has_oriented_boxes(spec.has_oriented_boxes);
  for (const ReplicaInfo& replica : model.replicas) {
    v1::Replica& added = *message.add_replicas();
    added.set_device(ValidUtf8(replica.device));
    added.set_precision(Name(replica.precision));
    added.set_max_batch(replica.max_batch);
  }
  return message;
}

v1::ListModelsResponse ToProto(std::span<const ModelInfo> models) {
  v1::ListModelsResponse message;
  for (const ModelInfo& model : models) *message.add_models() = ToProto(model);
  return message;
}

v1::ListDevicesResponse ToProto(std::span<const DeviceInfo> devices) {
  v1::ListDevicesResponse message;
  for (const DeviceInfo& device : devices) Fill(device, *message.add_devices());
  return message;
}

std::string ToJson(const google::protobuf::Message& message) {
  google::protobuf::json::PrintOptions options;
  options.always_print_fields_with_no_presence = true;
  std::string json;
  const auto status = google::protobuf::json::MessageToJsonString(message, &json, options);
  if (!status.ok()) throw Error(Code::kInternal, "Cannot write JSON: {}", status.ToString());
  return json;
}

}  // namespace boxserve
