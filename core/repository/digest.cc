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

std::string ModelDigest(const std::filesystem::path& model,
                        const std::vector<std::filesystem::path>& weights,
                        const std::stop_token& stop) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  const auto require = [](bool succeeded) {
    if (!succeeded) throw Error(Code::kInternal, "OpenSSL cannot compute a SHA-256.");
  };
  require(hash && EVP_DigestInit_ex(hash.get(), EVP_sha256(), nullptr) == 1);

  std::vector<char> block(size_t{64} << 10);
  const auto add = [&](const std::filesystem::path& file) {
    std::ifstream input(file, std::ios::binary);
    while (input && !stop.stop_requested()) {
      input.read(block.data(), std::ssize(block));
      require(EVP_DigestUpdate(hash.get(), block.data(), input.gcount()) == 1);
    }
    if (input.eof()) return;
    throw Error(Code::kFailedPrecondition, "Cannot read all of {}, to take its SHA-256.",
                Quoted(file.filename().native()));
  };
  add(model);
  for (const std::filesystem::path& file : weights) add(file);

  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  require(EVP_DigestFinal_ex(hash.get(), digest.data(), nullptr) == 1);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace boxserve
