#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <span>
#include <string>
#include <vector>

#include "core/families/family.h"
#include "core/ops/yolo.h"

// What the families share in feeding and reading tensors.
namespace boxserve {

// An image's bytes as uint8 [height, width, 3], on the CPU and not copied.
at::Tensor HostPixels(const Image& image);

// Each image's bytes at the destination, as uint8 [height, width, 3]. They go together because
// on a GPU, freeing one makes later uploads wait for the compute stream.
std::vector<at::Tensor> PixelsAt(const Destination& destination, Inputs inputs);

// One of those as fp32 [3, height, width], from 0 to 255.
at::Tensor Planes(const at::Tensor& pixels, Color color);

// An fp32 [batch, 3, height, width] in the destination's layout. The first `count` images are
// undefined, and the padding is zero.
at::Tensor EmptyBatch(const Destination& destination, int64_t count, Size shape);

// ops::Letterbox of an image on the host into `planes` at the destination. Keep `uploads` until the
// batch is full: freeing one would make the next wait for the compute stream.
void LetterboxAt(const Destination& destination, const Image& image,
                 const ops::LetterboxWindow& window, Color color, const at::Tensor& planes,
                 std::vector<at::Tensor>& uploads);

// A plain grey batch on the CPU, from 0 to 1, to try a model on.
at::Tensor GreyBatch(int count, Size shape);

// A contiguous fp32 copy on the CPU, or the tensor itself if it is one.
at::Tensor OnHost(const at::Tensor& tensor);
std::vector<float> Values(const at::Tensor& tensor);

// Every tensor in a result, in order, through tuples, lists and dictionaries.
std::vector<at::Tensor> TensorsIn(const c10::IValue& value);
std::string DescribeShapes(const c10::IValue& value);

// A tensor in a dictionary, or an undefined one if there is no such key.
at::Tensor Member(const c10::IValue& dictionary, const char* key);

// The highest, sorted, so that rounding that reorders them or changes the tail does not show.
Sample BestScores(const at::Tensor& scores);

struct Pick {
  int64_t row;
  float score;
  int class_id;
};

struct Picks {
  std::vector<Pick> rows;  // By falling score, and then by position.
  bool truncated = false;
};

// The rows that `params` keeps, of a model that gives no more than `model_limit` by itself.
Picks PickRows(const at::Tensor& scores, const at::Tensor& classes, const DetectParams& params,
               std::optional<int> model_limit);

// One image's detections on the CPU, a row for each.
struct KeptRows {
  at::Tensor values;
  bool truncated = false;
};

// ops::YoloDetect, within each input's params.
std::vector<KeptRows> SuppressAnchors(const at::Tensor& head, const ops::YoloLayout& layout,
                                      Inputs inputs, ops::Placement* placement);

}  // namespace boxserve
