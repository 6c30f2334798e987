#pragma once

#include <string>
#include <vector>

namespace boxserve {

// Whether `label` is what people call the class that is no object.
bool NamesBackground(const std::string& label);

// Labels by class id, for a model of `class_count` classes, or of an unknown number if that is 0.
// `first_is_background` says that class 0 is no object, which many lists leave out. Throws
// FAILED_PRECONDITION for a list that cannot be matched to the classes.
std::vector<std::string> LabelsByClass(std::vector<std::string> labels, int class_count,
                                       bool first_is_background);

}  // namespace boxserve
