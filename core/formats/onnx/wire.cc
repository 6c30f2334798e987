#include "core/formats/onnx/wire.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/wire_format_lite.h>

#include <climits>
#include <fstream>

#include "core/formats/model_file.h"

namespace boxserve::onnx {
namespace {

namespace protobuf = google::protobuf;

// Two bytes in a file can make an object of two hundred, so fields are counted before any is built.
// The largest detectors have a few hundred thousand.
class FieldCounter {
 public:
  explicit FieldCounter(std::istream& stream) : chunks_(&stream), input_(&chunks_) {}

  // False if the message is malformed, or has too many.
  bool Count(const protobuf::Descriptor& message) {
    using Format = protobuf::internal::WireFormatLite;
    while (const uint32_t tag = input_.ReadTag()) {
      if (++fields_ > kMostFields) return false;
      const auto* field = message.FindFieldByNumber(Format::GetTagFieldNumber(tag));
      const Format::WireType type = Format::GetTagWireType(tag);
      if (type == Format::WIRETYPE_START_GROUP) return false;  // ONNX has none.
      const bool nested = field != nullptr && field->message_type() != nullptr &&
                          type == Format::WIRETYPE_LENGTH_DELIMITED;
      if (!(nested ? CountNested(*field->message_type()) : Format::SkipField(&input_, tag))) {
        return false;
      }
    }
    return input_.ConsumedEntireMessage();
  }

  bool overflowed() const { return fields_ > kMostFields; }

  static constexpr int64_t kMostFields = 2'000'000;

 private:
  bool CountNested(const protobuf::Descriptor& message) {
    int length = 0;
    if (!input_.ReadVarintSizeAsInt(&length) || !input_.IncrementRecursionDepth()) return false;
    const auto outer = input_.PushLimit(length);
    return Count(message) && input_.DecrementRecursionDepthAndPopLimit(outer);
  }

  protobuf::io::IstreamInputStream chunks_;
  protobuf::io::CodedInputStream input_;
  int64_t fields_ = 0;
};

[[noreturn]] void RefuseUnparsed(const std::filesystem::path& file) {
  RefuseFile(file, "is cut short or damaged, or is not ONNX. Copy or export it again.");
}

void RequireFewFields(const std::filesystem::path& file, std::istream& stream) {
  FieldCounter counter(stream);
  if (counter.Count(*wire::Model::descriptor())) return;
  if (!counter.overflowed()) RefuseUnparsed(file);
  RefuseFile(file, "has over {} parts, far more than any detector. Export it again.",
             FieldCounter::kMostFields);
}

}  // namespace

wire::Model ParseFile(const std::filesystem::path& file) {
  if (FirstBytes(file).starts_with("PK")) {
    RefuseFile(file,
               "is a zip archive, not ONNX. Unpack it; or, if it is TorchScript, end its name in "
               ".torchscript.");
  }
  if (std::filesystem::file_size(file) > INT_MAX) {
    RefuseFile(file, "is over ONNX's limit of 2 GiB. Save its weights as external data.");
  }
  std::ifstream stream(file, std::ios::binary);
  RequireFewFields(file, stream);
  stream.clear();
  stream.seekg(0);
  wire::Model model;
  if (!model.ParseFromIstream(&stream) || !model.has_graph()) RefuseUnparsed(file);
  return model;
}

}  // namespace boxserve::onnx
