#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/api/detection.h"
#include "core/api/fallback.h"
#include "core/api/image_source.h"
#include "core/api/precision.h"
#include "core/base/error.h"

// One detection call. proto/boxserve/v1/detection.proto documents the fields it shares.
namespace boxserve {

using Clock = std::chrono::steady_clock;

inline constexpr size_t kLongestRequestId = 256;

struct Tiling {
  int tile_size = 0;
  std::optional<float> overlap;
};

struct Request {
  std::string model;
  ImageSource image;  // Its bytes must live until the request completes.
  std::optional<float> min_score;
  std::optional<float> nms_iou;
  std::optional<int> max_detections;
  std::vector<std::string> labels;
  bool with_masks = false;
  std::optional<Tiling> tiling;
  std::string id;
  Clock::time_point deadline = Clock::time_point::max();
  std::shared_ptr<const std::atomic<bool>> cancelled;  // May be null.
  int64_t other_bytes = 0;  // What its message holds besides the image, for admission.
  std::optional<int> input_size;
  std::vector<int> class_ids;
  std::map<std::string, float> label_min_scores;
  bool agnostic_nms = false;
  // The caller does the pre- and postprocessing, as Ultralytics' client does. The image is raw, and
  // already the size of the network's input. Scores go far down by default, since the caller has a
  // threshold of its own, and masks come as prototypes and coefficients.
  bool letterboxed = false;
};

struct StageTimes {
  Clock::duration decode{}, queue{}, preprocess{}, inference{}, postprocess{}, total{};
};

struct Execution {
  std::string device;
  Precision precision = Precision::kFp32;
  int batch_size = 0;
  std::vector<Fallback> fallbacks;
  StageTimes times;
  int tile_count = 0;
};

struct Response {
  std::vector<Detection> detections;
  Size image_size;
  Execution execution;
  bool truncated = false;
  std::string model_digest;
  // Of the model that answered, which a short or empty list does not show.
  int default_max_detections = 0;
  int keypoint_count = 0;
  bool has_oriented_boxes = false;
  std::optional<MaskPrototypes> mask_prototypes;
};

struct Outcome {
  // Empty unless the request resolved to a model in the folder, so it is safe as a metric label.
  std::string model;
  std::string request_id;
  std::variant<Response, Error> result;
};

}  // namespace boxserve
