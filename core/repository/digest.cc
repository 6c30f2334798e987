#include "core/repository/digest.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include <array>
#include <fstream>
#include <memory>
#include <vector>

#include "core/base/error.h"
#include "core/base/text.h"

namespace boxserve {

std::string FileDigest(const std::filesystem::path& file, const std::stop_token& stop) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  bool hashing = hash && EVP_DigestInit_ex(hash.get(), EVP_sha256(), nullptr) == 1;
  std::ifstream input(file, std::ios::binary);
  std::vector<char> block(size_t{64} << 10);
  while (hashing && input && !stop.stop_requested()) {
    input.read(block.data(), std::ssize(block));
    hashing = EVP_DigestUpdate(hash.get(), block.data(), input.gcount()) == 1;
  }
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  if (!hashing || !input.eof() || EVP_DigestFinal_ex(hash.get(), digest.data(), nullptr) != 1) {
    throw Error(Code::kFailedPrecondition,
                "Cannot take the SHA-256 of {}. Check that it can be read.",
                Quoted(file.filename().native()));
  }
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace boxserve
