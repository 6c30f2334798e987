#pragma once

#include <cstdint>

#include "core/base/error.h"
#include "server/units.h"

// What a request may hold besides its image, in any protocol. Two bytes on the wire can become a
// hundred in memory.
namespace boxserve {

// Enough to name every class of ImageNet-21k as a label.
inline constexpr int kMostFields = 32'768;
inline constexpr int64_t kMostBytesBesidesImage = 1 << 20;

inline Error TooManyFields() {
  return Error(Code::kResourceExhausted,
               "The request has more than {} labels and other fields. Send fewer; with no labels, "
               "every class is kept.",
               kMostFields);
}

inline void CheckBytesBesidesImage(int64_t bytes) {
  if (bytes <= kMostBytesBesidesImage) return;
  throw Error(Code::kResourceExhausted,
              "The request has {} bytes besides its image, over the limit of {}. Send fewer "
              "labels, shorter names and one image.",
              bytes, FormatBytes(kMostBytesBesidesImage));
}

}  // namespace boxserve
