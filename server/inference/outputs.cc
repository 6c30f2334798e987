#include "server/inference/outputs.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/base/text.h"

namespace boxserve::inference {
namespace {

// Which optional parts a model's detections have, and their sizes. -1 is a size that varies.
struct Extents {
  int64_t rows = -1;
  int64_t keypoints = 0;
  bool oriented = false;
  bool masks = false;
  int64_t prototypes = 0, prototype_height = -1, prototype_width = -1;
};

using Shape = std::vector<int64_t>;

template <typename T>
void Put(std::string& bytes, std::initializer_list<T> values) {
  bytes.append(reinterpret_cast<const char*>(values.begin()), values.size() * sizeof(T));
}

void PutFloats(std::string& bytes, const std::vector<float>& values) {
  bytes.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
}

void PutText(std::string& bytes, std::string_view text) {
  Put<uint32_t>(bytes, {static_cast<uint32_t>(text.size())});
  bytes += text;
}

void PutBox(std::string& bytes, const Detection& one) {
  Put(bytes, {one.box.x1, one.box.y1, one.box.x2, one.box.y2});
}

void PutKeypoints(std::string& bytes, const Detection& one) {
  for (const Keypoint& point : one.keypoints) Put(bytes, {point.x, point.y, point.score});
}

void PutOrientedBox(std::string& bytes, const Detection& one) {
  const OrientedBox box = one.oriented_box.value_or(OrientedBox());
  Put(bytes, {box.center_x, box.center_y, box.width, box.height, box.angle});
}

void PutMask(std::string& bytes, const Detection& one) {
  const Mask mask = one.mask.value_or(Mask());
  PutText(bytes, fmt::format(R"({{"x":{},"y":{},"width":{},"height":{},"runs":[{}]}})", mask.x,
                             mask.y, mask.width, mask.height, fmt::join(mask.runs, ",")));
}

// As an Ultralytics export with NMS built in gives it.
void PutUltralyticsRow(std::string& bytes, const Detection& one) {
  const auto class_id = static_cast<float>(one.class_id);
  if (const auto& box = one.oriented_box) {
    Put(bytes,
        {box->center_x, box->center_y, box->width, box->height, one.score, class_id, box->angle});
    return;
  }
  PutBox(bytes, one);
  Put(bytes, {one.score, class_id});
  PutKeypoints(bytes, one);
  PutFloats(bytes, one.mask_coefficients);
}

// One output of a model. It is written either for each detection or for each image.
struct Output {
  std::string_view name;
  std::string_view datatype;
  Shape shape;  // Of one image's part.
  bool exists = true;
  void (*put_detection)(std::string&, const Detection&) = nullptr;
  void (*put_image)(std::string&, const Response&) = nullptr;

  bool is_for_ultralytics() const { return name.starts_with("output"); }
};

std::vector<Output> AllOutputs(const Extents& has) {
  const int64_t row_size = has.oriented ? 7 : 6 + 3 * has.keypoints + has.prototypes;
  using Bytes = std::string&;
  return {
      {"num_detections",
       "INT32",
       {},
       true,
       nullptr,
       [](Bytes out, const Response& all) {
         Put(out, {static_cast<int32_t>(all.detections.size())});
       }},
      {"boxes", "FP32", {has.rows, 4}, true, PutBox},
      {"scores",
       "FP32",
       {has.rows},
       true,
       [](Bytes out, const Detection& one) { Put(out, {one.score}); }},
      {"class_ids",
       "INT32",
       {has.rows},
       true,
       [](Bytes out, const Detection& one) { Put<int32_t>(out, {one.class_id}); }},
      {"labels",
       "BYTES",
       {has.rows},
       true,
       [](Bytes out, const Detection& one) { PutText(out, ValidUtf8(one.label)); }},
      {"keypoints", "FP32", {has.rows, has.keypoints, 3}, has.keypoints > 0, PutKeypoints},
      {"oriented_boxes", "FP32", {has.rows, 5}, has.oriented, PutOrientedBox},
      {"masks", "BYTES", {has.rows}, has.masks, PutMask},
      {"output0", "FP32", {has.rows, row_size}, true, PutUltralyticsRow},
      {"output1",
       "FP32",
       {has.prototypes, has.prototype_height, has.prototype_width},
       has.prototypes > 0,
       nullptr,
       [](Bytes out, const Response& all) {
         if (all.mask_prototypes) PutFloats(out, all.mask_prototypes->values);
       }},
  };
}

Extents ExtentsOf(std::span<const Response> responses, const OutputChoice& choice) {
  const Response& first = responses.front();
  // Ultralytics' client joins the replies to several calls, so they must have one length. No model
  // gives more rows than NMS takes candidates.
  constexpr int kMostRows = 30'000;
  const int least_rows = choice.letterboxed ? std::min(first.default_max_detections, kMostRows) : 0;
  Extents extents = {.rows = least_rows,
                     .keypoints = first.keypoint_count,
                     .oriented = first.has_oriented_boxes,
                     .masks = choice.with_masks};
  for (const Response& one : responses)
    extents.rows = std::max(extents.rows, std::ssize(one.detections));
  if (const auto& planes = first.mask_prototypes) {
    extents.prototypes = planes->count;
    extents.prototype_height = planes->height;
    extents.prototype_width = planes->width;
  }
  return extents;
}

std::string BytesOf(const Output& output, std::span<const Response> responses) {
  std::string bytes;
  for (const Response& response : responses) {
    if (output.put_image != nullptr) {
      output.put_image(bytes, response);
      continue;
    }
    for (const Detection& detection : response.detections) output.put_detection(bytes, detection);
    // Four zero bytes are a zero of either type, and also an empty element of BYTES.
    int64_t padding = output.shape.front() - std::ssize(response.detections);
    for (const int64_t size : std::span(output.shape).subspan(1)) padding *= size;
    bytes.append(padding * 4, '\0');
  }
  return bytes;
}

template <typename Tensor>
void DescribeOutput(const Output& output, int64_t batch, Tensor& tensor) {
  tensor.set_name(output.name);
  tensor.set_datatype(output.datatype);
  tensor.add_shape(batch);
  for (const int64_t size : output.shape) tensor.add_shape(size);
}

}  // namespace

std::vector<std::string> WantedOutputs(const pb::ModelInferRequest& request) {
  std::vector<std::string> known;
  for (const Output& output : AllOutputs({})) known.emplace_back(output.name);
  std::vector<std::string> wanted;
  for (const auto& output : request.outputs()) {
    const std::string& name = output.name();
    if (std::ranges::count(known, name) == 0) {
      throw Error(Code::kInvalidArgument, "There is no output {}. {}The outputs are {}.",
                  Quoted(name), DidYouMean(name, known), fmt::join(known, ", "));
    }
    if (std::ranges::count(wanted, name) > 0) {
      throw Error(Code::kInvalidArgument, "The request asks for '{}' twice.", name);
    }
    wanted.push_back(name);
  }
  return wanted;
}

void AddOutputs(std::span<const Response> responses, const OutputChoice& choice,
                pb::ModelInferResponse& message) {
  const std::vector<Output> outputs = AllOutputs(ExtentsOf(responses, choice));
  const auto add = [&](const Output& output) {
    DescribeOutput(output, std::ssize(responses), *message.add_outputs());
    message.add_raw_output_contents(BytesOf(output, responses));
  };
  for (const std::string& name : choice.wanted) {
    const Output& output = *std::ranges::find(outputs, name, &Output::name);
    if (!output.exists) {
      throw Error(Code::kInvalidArgument,
                  "This request gives no '{}'. The model's metadata lists its outputs; of those, "
                  "'masks' needs the parameter with_masks, and 'output1' the input 'images'.",
                  name);
    }
    add(output);
  }
  if (!choice.wanted.empty()) return;
  for (const Output& output : outputs) {
    if (output.exists && output.is_for_ultralytics() == choice.letterboxed) add(output);
  }
}

void DescribeOutputs(const ModelSpec& spec, pb::ModelMetadataResponse& metadata) {
  for (const Output& output : AllOutputs({.keypoints = spec.keypoint_count,
                                          .oriented = spec.has_oriented_boxes,
                                          .masks = spec.has_masks,
                                          .prototypes = spec.mask_prototype_count})) {
    if (output.exists) DescribeOutput(output, -1, *metadata.add_outputs());
  }
}

}  // namespace boxserve::inference
