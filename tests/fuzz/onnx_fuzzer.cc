// An ONNX file, from its bytes to a recognised family. Whatever has only constant inputs is run at
// load, so the operators are reached too.
#include <unistd.h>

#include "core/families/family.h"
#include "core/network/memory_cap.h"
#include "tests/fuzz/fuzzer.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace boxserve;
  static const std::filesystem::path kFile = [] {
    MemoryCap::Install();
    return std::filesystem::temp_directory_path() / fmt::format("fuzzed-{}.onnx", getpid());
  }();
  std::ofstream(kFile, std::ios::binary)
      .write(reinterpret_cast<const char*>(data), static_cast<std::streamsize>(size));

  WeightFilesOf(kFile);
  std::unique_ptr<Source> source;
  try {
    source = OpenSource(kFile, {});
  } catch (const Error& error) {
    fuzz::Require(error.code() == Code::kFailedPrecondition, "a bad file fails a precondition");
  }
  std::filesystem::remove(kFile);
  try {
    if (source) RecogniseFamily(*source, {});
  } catch (const std::exception& error) {
    fuzz::Require(*error.what() != '\0', "a refusal gives its reason");
  }
  return 0;
}
