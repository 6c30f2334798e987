#include "core/formats/onnx/external_data.h"

#include <algorithm>
#include <fstream>
#include <set>

#include "core/base/strings.h"
#include "core/formats/model_file.h"
#include "core/formats/onnx/wire.h"

namespace boxserve::onnx {
namespace {

namespace fs = std::filesystem;

std::string ExternalField(const wire::Tensor& tensor, std::string_view key,
                          const std::string& otherwise) {
  const auto found = std::ranges::find(tensor.external(), key, &wire::Property::key);
  return found != tensor.external().end() ? found->value() : otherwise;
}

fs::path LocationOf(const wire::Tensor& tensor) {
  std::string location = ExternalField(tensor, "location", "");
  std::ranges::replace(location, '\\', '/');  // As Windows writes a subfolder.
  return fs::path(location).lexically_normal();
}

bool LeadsDown(const fs::path& relative) {
  return !relative.empty() && relative.is_relative() && *relative.begin() != "..";
}

// Hugging Face's cache and Kubernetes' volumes link both files into one other folder.
bool LiesWith(const fs::path& model, const fs::path& file) {
  const fs::path real = fs::canonical(file);
  return LeadsDown(real.lexically_relative(fs::canonical(fs::absolute(model).parent_path()))) ||
         real.parent_path() == fs::canonical(model).parent_path();
}

void CollectLocations(const wire::Graph& graph, std::set<fs::path>& locations) {
  const auto collect = [&](const wire::Tensor& tensor) {
    if (IsExternal(tensor) && LeadsDown(LocationOf(tensor))) locations.insert(LocationOf(tensor));
  };
  std::ranges::for_each(graph.initializers(), collect);
  for (const wire::Node& node : graph.nodes()) {
    for (const wire::Attribute& attribute : node.attributes()) {
      collect(attribute.tensor());
      if (attribute.has_graph()) CollectLocations(attribute.graph(), locations);
    }
  }
}

}  // namespace

bool IsExternal(const wire::Tensor& tensor) { return tensor.location() == 1; }

ExternalData::ExternalData(const fs::path& model, const wire::Tensor& tensor, int64_t bytes)
    : file_(model.parent_path() / LocationOf(tensor)), bytes_(bytes) {
  const std::string named = Quoted(LocationOf(tensor).native());
  std::error_code error;
  const bool below = LeadsDown(LocationOf(tensor));
  if (below && !fs::is_regular_file(file_, error)) {
    RefuseFile(model, "keeps its weights in {}, which is not there. Copy that file beside it.",
               named);
  }
  if (!below || !LiesWith(model, file_)) {
    RefuseFile(model,
               "keeps its weights in {}, which is outside its folder and is not read. Save the "
               "model again, with its weights beside it.",
               named);
  }

  offset_ = ParseNumber<int64_t>(ExternalField(tensor, "offset", "0")).value_or(-1);
  const auto length = ParseNumber<int64_t>(ExternalField(tensor, "length", std::to_string(bytes)));
  if (offset_ < 0 || length != bytes) {
    RefuseFile(model, "is damaged: the tensor {} does not have the {} bytes that its shape needs.",
               Quoted(tensor.name()), bytes);
  }
  if (static_cast<int64_t>(fs::file_size(file_)) - bytes < offset_) {
    RefuseFile(model, "keeps its weights in {}, which is cut short. Copy that file again.", named);
  }
}

void ExternalData::Read(void* to) const {
  std::ifstream stream(file_, std::ios::binary);
  if (!stream.seekg(offset_).read(static_cast<char*>(to), bytes_)) {
    RefuseFile(file_, "holds a model's weights, and cannot be read. Check its permissions.");
  }
}

std::vector<fs::path> ExternalFilesOf(const fs::path& model) {
  std::set<fs::path> locations;
  try {
    CollectLocations(ParseFile(model).graph(), locations);
  } catch (const std::exception&) {
    return {};  // Loading the model will say what is wrong with it.
  }
  std::vector<fs::path> files;
  files.reserve(locations.size());
  for (const fs::path& location : locations) files.push_back(model.parent_path() / location);
  return files;
}

}  // namespace boxserve::onnx
