#include "server/cli/label_files.h"

#include <algorithm>
#include <cmath>

#include "core/api/run_lengths.h"
#include "core/base/text.h"
#include "server/cli/contours.h"
#include "server/cli/json.h"
#include "server/files.h"

namespace boxserve::cli {
namespace {

namespace fs = std::filesystem;

// In both formats a keypoint is x, y and 2 if it is visible, or else three zeros.
constexpr float kLabelledKeypointScore = 0.5F;
constexpr int kVisibleFlag = 2;

// The detection's shape if it has more than a box. That of an empty mask is an empty list.
std::optional<std::vector<Contour>> PolygonsOf(const v1::Detection& detection,
                                               const v1::DetectResponse& image) {
  if (detection.has_mask()) {
    const v1::Mask& mask = detection.mask();
    return ContoursOf({mask.x(),
                       mask.y(),
                       mask.width(),
                       mask.height(),
                       {mask.runs().begin(), mask.runs().end()}});
  }
  if (!detection.has_oriented_box()) return std::nullopt;
  const v1::OrientedBox& box = detection.oriented_box();
  Contour corners;
  for (const Point& corner :
       CornersOf({box.center_x(), box.center_y(), box.width(), box.height(), box.angle()})) {
    // Ultralytics drops a whole image for one corner outside it.
    corners.push_back({std::clamp<double>(corner.x, 0, image.image_width()),
                       std::clamp<double>(corner.y, 0, image.image_height())});
  }
  return std::vector<Contour>{corners};
}

bool HasArea(const v1::Box& box) { return box.x2() > box.x1() && box.y2() > box.y1(); }

std::string JsonText(const Json& value) {
  return value.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

// labels/NAME.txt with a line for each object, in fractions of the image, and data.yaml.
class YoloLabels : public LabelFiles {
 public:
  YoloLabels(const fs::path& folder, const v1::Model& model) : LabelFiles(folder, model) {}

  // A JSON string is a YAML string too.
  void Finish() override {
    std::string yaml =
        fmt::format("# Labelled by the model {}, SHA-256 {}\ntrain: images\nval: images\n",
                    Quoted(model().name()), model().model_digest());
    if (model().keypoint_count() > 0)
      yaml += fmt::format("kpt_shape: [{}, 3]\n", model().keypoint_count());
    yaml += "names:\n";
    for (int id = 0; const std::string& name : ClassNames())
      yaml += fmt::format("  {}: {}\n", id++, JsonText(name));
    WriteFile(folder() / "data.yaml", yaml);
  }

 private:
  void Write(const fs::path& image, const v1::DetectResponse& response) override {
    std::string lines;
    for (const v1::Detection& detection : response.detections()) {
      const std::string numbers = NumbersOf(detection, response);
      if (!numbers.empty()) lines += fmt::format("{}{}\n", detection.class_id(), numbers);
    }
    const fs::path file = (folder() / "labels" / image).replace_extension(".txt");
    fs::create_directories(file.parent_path());
    WriteFile(file, lines);
  }

  static std::string NumbersOf(const v1::Detection& detection, const v1::DetectResponse& image) {
    const v1::Box& box = detection.box();
    if (!HasArea(box)) return "";
    std::string numbers;
    const auto add = [&](double x, double y) {
      numbers += fmt::format(" {:.6f} {:.6f}", x / image.image_width(), y / image.image_height());
    };
    if (auto polygons = PolygonsOf(detection, image)) {
      for (const Point& point : JoinContours(std::move(*polygons))) add(point.x, point.y);
      return numbers;
    }
    add((box.x1() + box.x2()) / 2, (box.y1() + box.y2()) / 2);
    add(box.x2() - box.x1(), box.y2() - box.y1());
    for (const v1::Keypoint& point : detection.keypoints()) {
      const bool visible = point.score() >= kLabelledKeypointScore;
      add(visible ? point.x() : 0, visible ? point.y() : 0);
      numbers += fmt::format(" {}", visible ? kVisibleFlag : 0);
    }
    return numbers;
  }
};

// annotations.json, in pixels. Ids start at 1, as many tools demand, so a category's is its class
// id plus one.
class CocoLabels : public LabelFiles {
 public:
  CocoLabels(const fs::path& folder, const v1::Model& model) : LabelFiles(folder, model) {}

  void Finish() override {
    const Json info = {{"description", "Labelled by the model " + model().name()},
                       {"model_digest", model().model_digest()}};
    Json categories = Json::array();
    for (const std::string& name : ClassNames()) {
      Json category = {{"id", categories.size() + 1}, {"name", name}};
      for (int k = 0; k < model().keypoint_count(); ++k)
        category["keypoints"].push_back(std::to_string(k));
      if (model().keypoint_count() > 0) category["skeleton"] = Json::array();
      categories.push_back(std::move(category));
    }
    WriteFile(folder() / "annotations.json",
              fmt::format("{{\"info\": {},\n\"categories\": {},\n\"images\": "
                          "[{}\n],\n\"annotations\": [{}\n]}}\n",
                          JsonText(info), JsonText(categories), images_.lines, annotations_.lines));
  }

 private:
  // Kept as text, which is a tenth of the size of a tree of values.
  struct Records {
    int64_t next_id() const { return count + 1; }
    void Add(const Json& record) {
      lines += fmt::format("{}\n{}", count == 0 ? "" : ",", JsonText(record));
      ++count;
    }

    std::string lines;
    int64_t count = 0;
  };

  static double Rounded(double value, double scale = 100) {
    return std::round(value * scale) / scale;
  }

  static double AreaOf(const v1::Detection& detection) {
    if (detection.has_oriented_box())
      return detection.oriented_box().width() * detection.oriented_box().height();
    const v1::Box& box = detection.box();
    if (!detection.has_mask()) return (box.x2() - box.x1()) * (box.y2() - box.y1());
    double pixels = 0;
    for (int run = 0; run < detection.mask().runs_size(); ++run) {
      if (IsInsideRun(run)) pixels += detection.mask().runs(run);
    }
    return pixels;
  }

  static void AddKeypoints(const v1::Detection& detection, Json& annotation) {
    int visible = 0;
    for (const v1::Keypoint& point : detection.keypoints()) {
      const bool shows = point.score() >= kLabelledKeypointScore;
      Json& values = annotation["keypoints"];
      values.push_back(shows ? Rounded(point.x()) : 0);
      values.push_back(shows ? Rounded(point.y()) : 0);
      values.push_back(shows ? kVisibleFlag : 0);
      visible += shows ? 1 : 0;
    }
    if (detection.keypoints_size() > 0) annotation["num_keypoints"] = visible;
  }

  void Write(const fs::path& image, const v1::DetectResponse& response) override {
    for (const v1::Detection& detection : response.detections()) {
      const v1::Box& box = detection.box();
      const std::optional polygons = PolygonsOf(detection, response);
      if (!HasArea(box) || (polygons && polygons->empty())) continue;
      Json annotation = {{"id", annotations_.next_id()},
                         {"image_id", images_.next_id()},
                         {"category_id", detection.class_id() + 1},
                         {"bbox",
                          {Rounded(box.x1()), Rounded(box.y1()), Rounded(box.x2() - box.x1()),
                           Rounded(box.y2() - box.y1())}},
                         {"area", Rounded(AreaOf(detection))},
                         {"iscrowd", 0},
                         {"score", Rounded(detection.score(), 1e5)}};
      for (const Contour& polygon : polygons.value_or(std::vector<Contour>())) {
        Json& flat = annotation["segmentation"].emplace_back();
        for (const Point& point : polygon) {
          flat.push_back(Rounded(point.x));
          flat.push_back(Rounded(point.y));
        }
      }
      AddKeypoints(detection, annotation);
      annotations_.Add(annotation);
    }
    images_.Add({{"id", images_.next_id()},
                 {"file_name", image.generic_string()},
                 {"width", response.image_width()},
                 {"height", response.image_height()}});
  }

  Records images_;
  Records annotations_;
};

void RefuseToReplace(const fs::path& path) {
  if (!fs::exists(path) || (fs::is_directory(path) && fs::is_empty(path))) return;
  throw Error(Code::kFailedPrecondition,
              "'{}' exists, and labels are never replaced. Remove it, or give another --out.",
              path.string());
}

}  // namespace

std::unique_ptr<LabelFiles> LabelFiles::Create(LabelFormat format, const fs::path& folder,
                                               const v1::Model& model) {
  if (format == LabelFormat::kCoco) {
    RefuseToReplace(folder / "annotations.json");
    return std::make_unique<CocoLabels>(folder, model);
  }
  RefuseToReplace(folder / "labels");
  RefuseToReplace(folder / "data.yaml");
  return std::make_unique<YoloLabels>(folder, model);
}

void LabelFiles::Add(const ImageFile& file, const v1::DetectResponse& response) {
  if (response.model_digest() != model_.model_digest()) {
    throw Error(Code::kFailedPrecondition,
                "It is left out of the labels: the model was replaced meanwhile.");
  }
  for (const v1::Detection& detection : response.detections()) {
    classes_seen_ = std::max(classes_seen_, detection.class_id() + 1);
  }
  Write(LinkImage(file), response);
}

std::vector<std::string> LabelFiles::ClassNames() const {
  std::vector<std::string> names(model_.labels().begin(), model_.labels().end());
  while (std::ssize(names) < classes_seen_) names.push_back(std::to_string(names.size()));
  return names;
}

// Labels are found by an image's name without its extension, so a.png beside a.jpg gets a number.
fs::path LabelFiles::LinkImage(const ImageFile& file) {
  const fs::path first_choice = fs::path(file.relative).replace_extension();
  for (int copy = 1;; ++copy) {
    const fs::path stem = first_choice.native() + (copy == 1 ? "" : fmt::format("-{}", copy));
    fs::path name = stem.native() + file.relative.extension().native();
    const fs::path link = folder_ / "images" / name;
    std::error_code ignored;
    const bool is_there = fs::equivalent(link, file.path, ignored);
    if (stems_.contains(stem) || (!is_there && fs::exists(fs::symlink_status(link)))) continue;
    stems_.insert(stem);
    fs::create_directories(link.parent_path());
    if (!is_there) fs::create_symlink(fs::canonical(file.path), link);
    return name;
  }
}

}  // namespace boxserve::cli
