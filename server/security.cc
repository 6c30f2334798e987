#include "server/security.h"

#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>
#include <strings.h>

#include <algorithm>
#include <memory>

#include "core/base/text.h"
#include "server/files.h"

namespace boxserve {
namespace {

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

void Require(int succeeded, std::string_view flag, const std::filesystem::path& file,
             std::string_view expected) {
  if (succeeded == 1) return;
  const char* reason = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  ReadFile(file);  // Gives the better message if it cannot even be read.
  throw Error(Code::kInvalidArgument, "{} '{}' is not {} (OpenSSL: {}).", flag,
              Printable(file.string()), expected, reason ? reason : "no reason given");
}

}  // namespace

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
  constexpr std::string_view kScheme = "Bearer ";
  const std::string scheme(authorization.substr(0, kScheme.size()));
  if (strcasecmp(scheme.c_str(), "Bearer ") != 0) {
    return Error(Code::kUnauthenticated,
                 "This server needs a token. Send it as 'authorization: Bearer TOKEN'.");
  }
  const Digest given = Hash(Trim(authorization.substr(kScheme.size())));
  if (CRYPTO_memcmp(given.data(), expected_->data(), given.size()) == 0) return std::nullopt;
  return Error(Code::kUnauthenticated, "The token is not the one in the server's --token-file.");
}

void ConfigureTls(const TlsOptions& tls, SSL_CTX* context) {
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  // An encrypted key would otherwise make OpenSSL wait for a pass phrase on the terminal.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });
  Require(SSL_CTX_use_certificate_chain_file(context, tls.certificate.c_str()), "--tls-cert",
          tls.certificate, "a PEM certificate");
  Require(SSL_CTX_use_PrivateKey_file(context, tls.key.c_str(), SSL_FILETYPE_PEM) == 1 &&
              SSL_CTX_check_private_key(context) == 1,
          "--tls-key", tls.key, "the unencrypted PEM key of --tls-cert");
  if (tls.peer_ca.empty()) return;

  Require(SSL_CTX_load_verify_file(context, tls.peer_ca.c_str()), "--tls-client-ca", tls.peer_ca,
          "a PEM certificate");
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  // Without a name, OpenSSL fails every client that resumes a verified session.
  static constexpr unsigned char kName[] = "boxserve";
  SSL_CTX_set_session_id_context(context, kName, sizeof kName);
}

void ValidateTls(const TlsOptions& tls) {
  if (tls.certificate.empty() && tls.key.empty() && tls.peer_ca.empty()) return;
  if (tls.certificate.empty() || tls.key.empty()) {
    throw Error(Code::kInvalidArgument, "TLS needs both --tls-cert and --tls-key.");
  }
  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context(SSL_CTX_new(TLS_server_method()),
                                                             SSL_CTX_free);
  ConfigureTls(tls, context.get());
}

}  // namespace boxserve
