#include "server/grpc/bounded_parse.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include "core/base/error.h"

namespace boxserve {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

Error Unparsable(const Descriptor& type) {
  return Error(Code::kInvalidArgument, "The message is not a valid {}. Its strings must be UTF-8.",
               type.full_name());
}

class FieldCounter {
 public:
  explicit FieldCounter(CodedInputStream& input) : input_(input) {}

  // False if the message is malformed.
  bool Walk(const Descriptor& type) {
    for (uint32_t tag = input_.ReadTag(); tag != 0; tag = input_.ReadTag()) {
      ++fields_;
      if (fields_ > kMostFields) throw TooManyFields();
      const bool whole = WalkValue(tag, type);
      if (!whole) return false;
    }
    return input_.ConsumedEntireMessage();
  }

  int64_t bytes_besides_image() const { return input_.CurrentPosition() - image_bytes_; }

 private:
  bool WalkValue(uint32_t tag, const Descriptor& type) {
    const WireFormatLite::WireType wire_type = WireFormatLite::GetTagWireType(tag);
    // Skipping a group would leave the fields in it uncounted.
    if (wire_type == WireFormatLite::WIRETYPE_START_GROUP ||
        wire_type == WireFormatLite::WIRETYPE_END_GROUP) {
      return true;
    }
    if (wire_type != WireFormatLite::WIRETYPE_LENGTH_DELIMITED) {
      return WireFormatLite::SkipField(&input_, tag);
    }
    int length = 0;
    if (!input_.ReadVarintSizeAsInt(&length)) return false;
    const FieldDescriptor* field = type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
    if (field == nullptr || field->message_type() == nullptr) {
      if (field != nullptr) CountIfImage(*field, length);
      return input_.Skip(length);
    }
    const auto [outer_limit, depth_left] = input_.IncrementRecursionDepthAndPushLimit(length);
    if (depth_left < 0 || !Walk(*field->message_type())) return false;
    return input_.DecrementRecursionDepthAndPopLimit(outer_limit);
  }

  void CountIfImage(const FieldDescriptor& field, int length) {
    const bool is_bytes = field.type() == FieldDescriptor::TYPE_BYTES;
    if (!field.is_repeated()) {
      if (is_bytes) image_bytes_ = length;
    } else if (is_bytes || field.type() == FieldDescriptor::TYPE_FLOAT) {
      image_bytes_ += length;
    }
  }

  CodedInputStream& input_;
  int fields_ = 0;
  int64_t image_bytes_ = 0;
};

}  // namespace

void CheckFieldLimits(google::protobuf::io::ZeroCopyInputStream& bytes, const Descriptor& type) {
  CodedInputStream input(&bytes);
  FieldCounter counter(input);
  const bool well_formed = counter.Walk(type);
  if (!well_formed) throw Unparsable(type);
  CheckBytesBesidesImage(counter.bytes_besides_image());
}

void ParseChecked(google::protobuf::io::ZeroCopyInputStream& bytes,
                  google::protobuf::Message& message) {
  const bool parsed = message.ParseFromZeroCopyStream(&bytes);
  if (!parsed) throw Unparsable(*message.GetDescriptor());
}

}  // namespace boxserve
