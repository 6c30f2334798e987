#pragma once

#include <google/protobuf/io/zero_copy_stream.h>
#include <google/protobuf/message.h>

#include <cstdint>

namespace boxserve {

// Enough to name every class of ImageNet-21k as a label.
inline constexpr int kMostFields = 32'768;
inline constexpr int64_t kMostBytesBesidesImage = 1 << 20;

// Walks a serialized message without building it, since two bytes on the wire can become a hundred
// in memory. Every value counts as a field: each of a list, a repeat, and one that the type does
// not have. The image is the last field of type `bytes`. Throws RESOURCE_EXHAUSTED if the message
// is over either limit, and INVALID_ARGUMENT if it is malformed.
void CheckFieldLimits(google::protobuf::io::ZeroCopyInputStream& bytes,
                      const google::protobuf::Descriptor& type);

// Fills `message`, or throws INVALID_ARGUMENT. Check the limits first.
void ParseChecked(google::protobuf::io::ZeroCopyInputStream& bytes,
                  google::protobuf::Message& message);

}  // namespace boxserve
