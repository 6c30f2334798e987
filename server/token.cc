#include "server/token.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>

#include "core/base/strings.h"
#include "core/base/text.h"
#include "server/files.h"

namespace boxserve {

std::string ReadToken(const std::filesystem::path& file) {
  constexpr std::string_view kBom = "\xEF\xBB\xBF";
  const std::string text = ReadFile(file);
  const std::string_view token =
      Trim(std::string_view(text).substr(text.starts_with(kBom) ? kBom.size() : 0));
  if (token.empty() || !std::ranges::all_of(token, [](char c) { return c > ' ' && c <= '~'; })) {
    throw Error(Code::kInvalidArgument,
                "--token-file '{}' must hold one word of printable ASCII. Make one with: openssl "
                "rand -hex 32",
                Printable(file.string()));
  }
  return std::string(token);
}

TokenCheck::TokenCheck(const std::filesystem::path& file) {
  if (!file.empty()) expected_ = Hash(ReadToken(file));
}

// Digests are of one length, so comparing them does not give away the token's.
TokenCheck::Digest TokenCheck::Hash(std::string_view token) {
  Digest digest{};
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(), digest.data());
  return digest;
}

std::optional<Error> TokenCheck::Refusal(std::string_view authorization) const {
  if (!expected_) return std::nullopt;
  constexpr std::string_view kScheme = "bearer ";
  if (Lowercase(authorization.substr(0, kScheme.size())) != kScheme) {
    return Error(Code::kUnauthenticated,
                 "This server needs a token. Send it as 'authorization: Bearer TOKEN'.");
  }
  const Digest given = Hash(Trim(authorization.substr(kScheme.size())));
  if (CRYPTO_memcmp(given.data(), expected_->data(), given.size()) == 0) return std::nullopt;
  return Error(Code::kUnauthenticated, "The token is not the one in the server's --token-file.");
}

}  // namespace boxserve
