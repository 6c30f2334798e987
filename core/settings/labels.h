#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace YAML {
class Node;
}

// Labels by class id. These throw FAILED_PRECONDITION with the line and the way out.
namespace boxserve {

// From a list of names, or a map between class ids and names.
std::vector<std::string> LabelsInYaml(const YAML::Node& value);

// From a file of lines or spreadsheet rows, a YAML or JSON list or map, or a dataset's YAML.
std::vector<std::string> LabelsInFile(const std::filesystem::path& file);

// Throws unless `count`, a dataset's `nc`, is the number of labels.
void CheckClassCount(const YAML::Node& count, const std::vector<std::string>& labels);

}  // namespace boxserve
