#include "core/families/feeding/blank_runs.h"

#include <algorithm>
#include <set>

#include "core/base/fault.h"

namespace boxserve {

std::optional<BlankRun> BlankRunner::At(Size size) {
  for (const int batch : std::set{1, source_.metadata.batch}) {
    std::string failure;
    try {
      const c10::IValue output = source_.Try(ArgumentsFor(GreyBatch(batch, size).zero_(), second_));
      const std::vector<at::Tensor> tensors = TensorsIn(output);
      if (!tensors.empty() && tensors[0].dim() > 0 && tensors[0].size(0) == batch) {
        return BlankRun{output, tensors, size, batch};
      }
      failure = "it returns " + DescribeShapes(output);
    } catch (const FaultError& error) {
      failure = error.what();
    }
    if (first_failure_.empty()) {
      first_failure_ = fmt::format("{} x {}: {}", size.width, size.height, failure);
    }
  }
  return std::nullopt;
}

std::optional<BlankRun> BlankRunner::AtFreeSize(Size size) {
  const Metadata& metadata = source_.metadata;
  if (metadata.input_size && !metadata.dynamic.value_or(false)) return std::nullopt;
  return At(size);
}

std::optional<BlankRun> BlankRunner::AtOwnSize() {
  first_failure_.clear();
  if (config_.input_size) {
    if (auto run = AtFreeSize(*config_.input_size)) return run;
  }
  if (source_.metadata.input_size) return At(*source_.metadata.input_size);
  for (const int side : {640, 416, 512, 320, 800}) {
    if (auto run = At({side, side})) return run;
  }
  return std::nullopt;
}

const BlankRun& BlankRunner::Require(const std::optional<BlankRun>& run) const {
  if (!run) {
    RefuseModel(
        "The model fails on an image of {}. If it was exported for another size, give "
        "`input_size` in its YAML.",
        first_failure_);
  }
  const Size asked = config_.input_size.value_or(run->size);
  if (asked == run->size) return *run;
  RefuseModel(
      "input_size is [{}, {}], but the model takes [{}, {}] and not that. Remove input_size.",
      asked.height, asked.width, run->size.height, run->size.width);
}

std::optional<size_t> OutputNamed(const Source& source, std::string_view name) {
  const std::vector<std::string>& names = source.signature.output_names;
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) return std::nullopt;
  return found - names.begin();
}

bool AllWithin(const at::Tensor& values, double lowest, double highest) {
  return values.ge(lowest).logical_and(values.le(highest)).all().item<bool>();
}

}  // namespace boxserve
