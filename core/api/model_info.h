#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/api/fallback.h"
#include "core/api/precision.h"
#include "core/api/size.h"

// Descriptions of models. proto/boxserve/v1/detection.proto documents the fields they share.
namespace boxserve {

// What a model is, from its file and its YAML. It does not change once the model is loaded.
struct ModelSpec {
  std::string family;
  std::string variant;
  std::vector<std::string> labels;
  int class_count = 0;    // 0 if the file does not tell.
  Size input_size;        // Zero for families that size by the shorter side.
  int native_side = 800;  // The side of a square image that it sees at its own scale.
  bool dynamic_size = false;
  float min_score = 0.5F;
  std::optional<float> nms_iou;  // Unset if requests cannot choose one.
  int max_detections = 300;
  int keypoint_count = 0;
  bool has_masks = false;
  int reduce_jpeg_to = 0;  // See DecodeReduced.

  // Limits baked into the graph, which requests cannot go beyond.
  float lowest_min_score = 0;
  std::optional<int> most_detections;
  std::optional<float> baked_nms_iou;

  // Sentences for `boxserve inspect`: preprocessing, batching and the rewrites made.
  std::vector<std::string> notes;

  int tiled_max_detections = 300;  // The default limit on a tiled request's merged list.
  bool has_oriented_boxes = false;
  int input_size_step = 0;                        // 0 if requests cannot choose a size.
  int mask_prototype_count = 0;                   // 0 unless masks are made of MaskPrototypes.
  std::map<std::string, float> label_min_scores;  // The YAML's.
};

struct ReplicaInfo {
  std::string device;
  Precision precision = Precision::kFp32;
  int max_batch = 1;
};

enum class ModelState { kLoading, kReady, kFailed };

struct ModelInfo {
  std::string name;
  ModelState state = ModelState::kLoading;
  std::string error;
  bool is_default = false;
  int generation = 0;
  ModelSpec spec;
  std::vector<ReplicaInfo> replicas;
  std::vector<Fallback> fallbacks;
  int queue_depth = 0;
  // A ready model that is not in memory. `spec.family` is empty if its files were never loaded.
  bool unloaded = false;
  bool stale = false;  // It serves its previous files, because the new ones failed to load.
  int64_t memory_bytes = 0;
  int stalled_runs = 0;
  int stuck_runs = 0;
  std::string digest;
};

}  // namespace boxserve
