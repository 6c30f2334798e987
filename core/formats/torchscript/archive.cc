#include "core/formats/torchscript/archive.h"

#include <caffe2/serialize/inline_container.h>
#include <zip.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <fstream>
#include <memory>
#include <vector>

#include "core/formats/model_file.h"

namespace boxserve {
namespace {

namespace fs = std::filesystem;
using caffe2::serialize::PyTorchStreamReader;

std::string ExportCommand(const fs::path& file) {
  return fmt::format("`boxserve-models export {} --to DIR`", Quoted(file.filename().native()));
}

[[noreturn]] void RefuseWeights(const fs::path& file) {
  if (file.extension() == ".pth" || file.extension() == ".pkl" || file.extension() == ".pb") {
    RefuseFile(
        file,
        "holds weights or a Caffe2 graph, as Detectron2 writes them, not TorchScript. Export "
        "TorchScript on the CPU as docs/exporting.md shows (it covers torchvision's state dicts "
        "too); that file also runs on CUDA here.");
  }
  RefuseFile(file,
             "is a pickled checkpoint, not TorchScript, and the server never unpickles. Run {}.",
             ExportCommand(file));
}

// LibTorch reads nothing from a member that is marked as a folder, and reports no error.
bool HidesItsBytes(zip_t* archive, zip_uint64_t index) {
  constexpr zip_uint32_t kDosFolder = 0x10;
  zip_uint32_t attributes = 0;
  zip_stat_t stat = {};
  zip_file_get_external_attributes(archive, index, 0, nullptr, &attributes);
  zip_stat_index(archive, index, 0, &stat);
  return (attributes & kDosFolder) != 0 && stat.size > 0;
}

// LibTorch ignores an archive's checksums, and would load damaged weights, or believe a damaged
// size. libzip compares each member's as it reaches its end.
void RequireChecksums(const fs::path& file) {
  const std::unique_ptr<zip_t, decltype(&zip_discard)> archive(
      zip_open(file.c_str(), ZIP_RDONLY, nullptr), zip_discard);
  if (!archive) RefuseFile(file, "is cut short or damaged. Copy it again.");
  std::vector<char> chunk(1 << 20);
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> member(
        zip_fopen_index(archive.get(), index, 0), zip_fclose);
    zip_int64_t read = member ? 1 : -1;
    while (read > 0) read = zip_fread(member.get(), chunk.data(), chunk.size());
    if (read == 0 && !HidesItsBytes(archive.get(), index)) continue;
    const char* name = zip_get_name(archive.get(), index, ZIP_FL_ENC_RAW);
    RefuseFile(file, "is damaged: its part {} does not match its checksum. Copy it again.",
               Quoted(name != nullptr ? name : ""));
  }
}

// No checksum covers a member's name, and metadata under a damaged one would just be missed. But
// each name is written twice: in the archive's directory, and before the member's bytes.
void RequireNames(const fs::path& file, const std::vector<std::string>& records) {
  constexpr size_t kNameLengthAt = 26;
  PyTorchStreamReader reader(file.native());
  std::ifstream stream(file, std::ios::binary);
  for (const std::string& record : records) {
    std::array<char, 30> header{};
    stream.seekg(static_cast<std::streamoff>(reader.getRecordHeaderOffset(record)));
    stream.read(header.data(), std::ssize(header));
    const auto byte = [&](size_t at) { return static_cast<unsigned char>(header.at(at)); };
    std::string name(byte(kNameLengthAt) + 256 * byte(kNameLengthAt + 1), '\0');
    stream.read(name.data(), std::ssize(name));
    if (name.ends_with("/" + record)) continue;
    RefuseFile(file, "is damaged: its part {} has two names. Copy it again.", Quoted(record));
  }
}

std::string_view ConsumeIdentifier(std::string_view& text) {
  const auto end = std::ranges::find_if_not(
      text, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; });
  const std::string_view identifier(text.begin(), end);
  text.remove_prefix(identifier.size());
  return identifier;
}

}  // namespace

void RequireIntactTorchScript(const fs::path& file) {
  const std::string start = FirstBytes(file);
  if (!start.starts_with("PK")) {
    const bool pickle = start[0] == '\x80' || file.extension() == ".pkl";
    if (pickle || file.extension() == ".pb") RefuseWeights(file);
    RefuseFile(file,
               "is not a TorchScript archive. `boxserve-models export` makes one. If it is ONNX, "
               "end its name in .onnx.");
  }

  std::vector<std::string> records;
  try {
    records = PyTorchStreamReader(file.native()).getAllRecords();
  } catch (const c10::Error&) {
    RefuseFile(file, "is cut short or damaged, or is a zip file of another kind. Copy it again.");
  }
  const auto has = [&](std::string_view record) { return std::ranges::count(records, record) > 0; };
  if (has("constants.pkl")) {
    RequireChecksums(file);
    RequireNames(file, records);
    return;
  }
  if (has("archive_format") || has("serialized_exported_program.json")) {
    RefuseFile(file, "is a torch.export program, not TorchScript. Run {}.", ExportCommand(file));
  }
  RefuseWeights(file);
}

std::set<std::string> CustomOperatorsIn(const fs::path& file) {
  constexpr std::string_view kCall = "ops.";
  std::set<std::string> operators;
  PyTorchStreamReader reader(file.native());
  for (const std::string& record : reader.getAllRecords()) {
    if (!record.starts_with("code/") || !record.ends_with(".py")) continue;
    const auto [data, size] = reader.getRecord(record);
    std::string_view code(static_cast<const char*>(data.get()), size);
    for (size_t at = code.find(kCall); at != std::string_view::npos; at = code.find(kCall)) {
      // Not a module path that happens to hold the word, such as torchvision.ops.boxes.
      const bool begins = at == 0 || std::string_view(" ([").find(code[at - 1]) != code.npos;
      code.remove_prefix(at + kCall.size());
      const std::string_view space = ConsumeIdentifier(code);
      if (!begins || !code.starts_with('.') || space == "prim" || space == "aten") continue;
      code.remove_prefix(1);
      operators.insert(fmt::format("{}::{}", space, ConsumeIdentifier(code)));
    }
  }
  return operators;
}

}  // namespace boxserve
