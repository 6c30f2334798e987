#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/api/options.h"
#include "server/options.h"

// The subcommands besides `serve`. Each returns its exit status, or throws Error.
namespace boxserve::cli {

// Where images are sent: to a server, or to an engine in this process.
struct Target {
  std::optional<Address> server;
  bool tls = false;
  std::string tls_server_name;
  TlsOptions certificates;
  std::filesystem::path token_file;
  std::chrono::milliseconds timeout{0};  // For each request; 0 means none.
  EngineOptions engine;
};

struct Query {
  std::vector<std::filesystem::path> images;  // Files and folders.
  std::string model;                          // A name, or a model's file.
  std::optional<float> min_score;
  std::optional<float> nms_iou;
  std::optional<int> max_detections;
  std::vector<std::string> labels;
  bool with_masks = false;
  bool tiling = false;
  int tile_size = 0;
  std::optional<int> input_size;
  std::vector<int> class_ids;
  std::map<std::string, float> label_min_scores;
  bool agnostic_nms = false;
};

enum class LabelFormat { kNone, kCoco, kYolo };

struct DetectOptions {
  Target target;
  Query query;
  bool json = false;
  std::filesystem::path draw;
  LabelFormat format = LabelFormat::kNone;
  std::filesystem::path out;
};

struct BenchOptions {
  Target target;
  Query query;
  bool json = false;
  int concurrency = 4;
  double rate = 0;  // Requests a second; 0 means a closed loop.
  std::chrono::microseconds duration = std::chrono::seconds(10);
  int requests = 0;  // If positive, in place of the duration.
  int warmup = 4;
};

struct CheckOptions {
  Target target;
  std::chrono::milliseconds wait{0};
};

struct DescribeOptions {
  EngineOptions engine;
  bool json = false;
};

struct CalibrateOptions {
  std::filesystem::path model;
  std::vector<std::filesystem::path> photos;  // Files and folders.
};

int Detect(const DetectOptions& options);
int Bench(const BenchOptions& options);
int Check(const CheckOptions& options);
int Inspect(const DescribeOptions& options);
int Doctor(const DescribeOptions& options);
int CalibrateModel(const CalibrateOptions& options);

}  // namespace boxserve::cli
