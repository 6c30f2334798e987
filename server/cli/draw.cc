#include "server/cli/draw.h"

#include <algorithm>
#ifndef BOXSERVE_WITHOUT_DRAW
#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>
#endif

#include "core/api/oriented_box.h"
#include "core/api/run_lengths.h"
#include "core/base/error.h"
#include "core/image/decode.h"
#include "server/files.h"

namespace boxserve::cli {

#ifdef BOXSERVE_WITHOUT_DRAW

void Draw(std::string_view /*image_file*/, const v1::DetectResponse& /*response*/,
          const std::filesystem::path& /*output*/) {
  throw Error(Code::kUnimplemented,
              "This build cannot draw. Leave out --draw, or build with BOXSERVE_DRAW=ON.");
}

#else

namespace {

constexpr float kVisibleKeypoint = 0.5F;

// Steps of about the golden angle keep neighbouring classes apart. All are light enough for black
// text.
cv::Vec3b ColorOf(int class_id) {
  cv::Mat3b color(1, 1, cv::Vec3b((static_cast<unsigned>(class_id) * 69 + 50) % 180, 170, 255));
  cv::cvtColor(color, color, cv::COLOR_HSV2BGR);
  return color(0, 0);
}

void Tint(cv::Mat3b& canvas, const v1::Mask& mask, const cv::Vec3b& color) {
  const cv::Rect bounds({}, canvas.size());
  const int64_t area = int64_t{mask.width()} * mask.height();
  int64_t start = 0;
  for (int run = 0; run < mask.runs_size(); start += mask.runs(run++)) {
    if (!IsInsideRun(run)) continue;
    for (int64_t i = start; i < std::min(start + mask.runs(run), area); ++i) {
      const cv::Point at(mask.x() + i % mask.width(), mask.y() + i / mask.width());
      if (bounds.contains(at)) canvas(at) = canvas(at) * 0.6 + color * 0.4;
    }
  }
}

std::vector<cv::Point> TurnedCorners(const v1::OrientedBox& box) {
  std::vector<cv::Point> corners;
  for (const auto [x, y] :
       CornersOf({box.center_x(), box.center_y(), box.width(), box.height(), box.angle()})) {
    corners.emplace_back(cv::Point2d(x, y));
  }
  return corners;
}

void Outline(cv::Mat3b& canvas, const v1::Detection& detection, int line) {
  const cv::Scalar color = ColorOf(detection.class_id());
  const v1::Box& box = detection.box();
  if (detection.has_oriented_box()) {
    cv::polylines(canvas, TurnedCorners(detection.oriented_box()), true, color, line, cv::LINE_AA);
  } else {
    cv::rectangle(canvas, cv::Point2f(box.x1(), box.y1()), cv::Point2f(box.x2(), box.y2()), color,
                  line);
  }
  for (const v1::Keypoint& point : detection.keypoints()) {
    if (point.score() < kVisibleKeypoint) continue;
    cv::circle(canvas, cv::Point2f(point.x(), point.y()), line + 1, color, cv::FILLED, cv::LINE_AA);
  }
}

void Caption(cv::Mat3b& canvas, const v1::Detection& detection, int line) {
  const cv::Scalar color = ColorOf(detection.class_id());
  // The corner of an oriented box's hull may be far from the box.
  const cv::Point corner =
      detection.has_oriented_box()
          ? std::ranges::min(TurnedCorners(detection.oriented_box()), {}, &cv::Point::y)
          : cv::Point(cv::Point2f(detection.box().x1(), detection.box().y1()));
  // OpenCV's font has only ASCII.
  const bool ascii = std::ranges::all_of(detection.label(), [](char c) { return c >= ' '; });
  const std::string text =
      fmt::format("{} {:.2f}", ascii ? detection.label() : std::to_string(detection.class_id()),
                  detection.score());
  const double scale = 0.25 * line;
  const int stroke = std::max(1, line / 2);
  int baseline = 0;
  cv::Size size = cv::getTextSize(text, cv::FONT_HERSHEY_SIMPLEX, scale, stroke, &baseline);
  size += cv::Size(2 * line, baseline + line);
  const cv::Point origin(std::max(0, std::min(corner.x, canvas.cols - size.width)),
                         std::max(0, corner.y - size.height));
  cv::rectangle(canvas, cv::Rect(origin, size), color, cv::FILLED);
  cv::putText(canvas, text, origin + cv::Point(line, size.height - baseline),
              cv::FONT_HERSHEY_SIMPLEX, scale, cv::Scalar::all(0), stroke, cv::LINE_AA);
}

}  // namespace

void Draw(std::string_view image_file, const v1::DetectResponse& response,
          const std::filesystem::path& output) {
  const Image image = DecodeImage(EncodedImage{image_file});
  cv::Mat3b canvas;
  cv::cvtColor(cv::Mat(image.size.height, image.size.width, CV_8UC3, image.rgb.get()), canvas,
               cv::COLOR_RGB2BGR);
  const int line = std::max(2, (canvas.cols + canvas.rows) / 600);
  for (const v1::Detection& detection : response.detections()) {
    if (detection.has_mask()) Tint(canvas, detection.mask(), ColorOf(detection.class_id()));
  }
  // The most confident end up on top, and no line crosses a caption.
  for (const auto draw : {Outline, Caption}) {
    for (int i = response.detections_size() - 1; i >= 0; --i) {
      draw(canvas, response.detections(i), line);
    }
  }

  std::vector<uchar> bytes;
  if (!cv::imencode(output.extension(), canvas, bytes)) {
    throw Error(Code::kInternal, "Cannot encode '{}'.", output.string());
  }
  std::filesystem::create_directories(output.parent_path());
  WriteFile(output, {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

#endif

}  // namespace boxserve::cli
