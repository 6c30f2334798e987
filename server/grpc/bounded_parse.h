#pragma once

#include <google/protobuf/io/zero_copy_stream.h>
#include <google/protobuf/message.h>

#include "server/request_limits.h"

namespace boxserve {

// Walks a serialized message without building it. Every value counts as a field: each of a list
// that is not packed, a repeat, and one that the type does not have. The image is the last field of
// type `bytes`, or a tensor's lists of bytes or floats. Throws RESOURCE_EXHAUSTED if the message is
// over either limit, and INVALID_ARGUMENT if it is malformed.
void CheckFieldLimits(google::protobuf::io::ZeroCopyInputStream& bytes,
                      const google::protobuf::Descriptor& type);

// Fills `message`, or throws INVALID_ARGUMENT. Check the limits first.
void ParseChecked(google::protobuf::io::ZeroCopyInputStream& bytes,
                  google::protobuf::Message& message);

}  // namespace boxserve
