#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/error.h"

namespace boxserve {

// The file's one word, without the BOM or line ending that an editor adds. Throws if it has none.
std::string ReadToken(const std::filesystem::path& file);

// Judges `authorization` headers. With an empty path it lets everyone in.
class TokenCheck {
 public:
  explicit TokenCheck(const std::filesystem::path& file);

  // Takes the same time however much of the token is right.
  std::optional<Error> Refusal(std::string_view authorization) const;

 private:
  using Digest = std::array<unsigned char, 32>;
  static Digest Hash(std::string_view token);

  std::optional<Digest> expected_;
};

}  // namespace boxserve
