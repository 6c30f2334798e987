#pragma once

#include <memory>
#include <string>
#include <utility>

#include "core/api/request.h"

namespace boxserve {

// What every protocol translates to: a Request, and the bytes that its image borrows.
struct OwnedRequest {
  // Points the image of `described` at `bytes`, and counts what it holds besides.
  OwnedRequest(Request described, std::string bytes)
      : request(std::move(described)),
        image_bytes(std::make_shared<const std::string>(std::move(bytes))) {
    if (auto* raw = std::get_if<RawImage>(&request.image)) {
      raw->pixels = *image_bytes;
    } else {
      request.image = EncodedImage{*image_bytes};
    }
    request.other_bytes = std::ssize(request.model) + std::ssize(request.id);
    for (const std::string& label : request.labels) {
      request.other_bytes += static_cast<int64_t>(sizeof(std::string) + label.size());
    }
  }

  Request request;
  std::shared_ptr<const std::string> image_bytes;
};

}  // namespace boxserve
