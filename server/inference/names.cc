#include "server/inference/names.h"

#include <algorithm>

#include "core/base/text.h"

namespace boxserve::inference {

std::string ServedName(const Engine& engine, std::string_view name, std::string_view version) {
  if (!version.empty() && version != kOnlyVersion) {
    throw Error(Code::kNotFound,
                "There is no version {}: a model has only version {}, which is its present file.",
                Quoted(version), kOnlyVersion);
  }
  std::string served(name);
  if (name.find(':') == std::string_view::npos) return served;
  try {
    return engine.GetModel(name).name;  // A file may really be called so.
  } catch (const Error&) {
    std::ranges::replace(served, ':', '/');
    return served;
  }
}

}  // namespace boxserve::inference
