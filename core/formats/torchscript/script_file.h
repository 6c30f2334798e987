#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/formats/metadata.h"
#include "core/network/network.h"

namespace boxserve {

// A TorchScript file, loaded onto the CPU in fp32 whatever it was exported for.
class ScriptFile {
 public:
  // Throws FAILED_PRECONDITION.
  explicit ScriptFile(const std::filesystem::path& file);
  ~ScriptFile();

  const Metadata& metadata() const;

  // What had to be rewritten to load it, as sentences.
  const std::vector<std::string>& notes() const;

  std::string ClassName() const;

  // The types of forward's required arguments, and of its result, as Python writes them.
  std::string ArgumentTypes() const;
  std::string ResultType() const;

  bool Calls(std::string_view op) const;

  // The named argument of the last call to `op` that gives it as a constant of this type.
  std::optional<double> BakedFloat(std::string_view op, std::string_view argument) const;
  std::optional<int> BakedInt(std::string_view op, std::string_view argument) const;

  // A numeric attribute by its dotted path. A tuple is read by its last element, and set whole.
  std::optional<double> Attribute(std::string_view path) const;
  void SetAttribute(std::string_view path, double value);

  // The model as its author wrote it: the reference for every check.
  std::shared_ptr<const Network> Untouched() const;

  // With weights as constants, and batch norm folded into them. Throws if it cannot be frozen.
  std::shared_ptr<const Network> Frozen() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace boxserve
