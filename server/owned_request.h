#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "core/api/request.h"

namespace boxserve {

// What every protocol translates to: a Request, and the bytes that its image borrows.
struct OwnedRequest {
  // Points the image of `described` at `bytes`, and counts what it holds besides.
  OwnedRequest(Request described, std::string bytes)
      : request(std::move(described)),
        image_bytes(std::make_shared<const std::string>(std::move(bytes))) {
    Borrow(*image_bytes);
  }

  // The same for one image of a batch, which is a `part` of `bytes`.
  OwnedRequest(Request described, std::shared_ptr<const std::string> bytes, std::string_view part)
      : request(std::move(described)), image_bytes(std::move(bytes)) {
    Borrow(part);
  }

  Request request;
  std::shared_ptr<const std::string> image_bytes;

 private:
  void Borrow(std::string_view image) {
    if (auto* raw = std::get_if<RawImage>(&request.image)) {
      raw->pixels = image;
    } else {
      request.image = EncodedImage{image};
    }
    size_t bytes =
        request.model.size() + request.id.size() + request.class_ids.size() * sizeof(int);
    for (const std::string& label : request.labels) bytes += sizeof(std::string) + label.size();
    for (const auto& entry : request.label_min_scores) bytes += sizeof(entry) + entry.first.size();
    request.other_bytes = static_cast<int64_t>(bytes);
  }
};

}  // namespace boxserve
