#include "server/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <new>

#include "core/base/error.h"
#include "core/base/text.h"
#include "server/files.h"

namespace boxserve {
namespace {

// A list of protocol names, each after its length. It is the app data of gRPC's connections.
constexpr unsigned char kOnlyHttp2[] = {2, 'h', '2'};

void Require(int succeeded, std::string_view flag, const std::filesystem::path& file,
             std::string_view expected) {
  if (succeeded == 1) return;
  const std::string reason = TakeTlsError();
  ReadFile(file);  // Gives the better message if it cannot even be read.
  throw Error(Code::kInvalidArgument, "{} '{}' is not {} (OpenSSL: {}).", flag,
              Printable(file.string()), expected, reason);
}

// gRPC's clients insist on agreeing to HTTP/2 in the handshake. HTTP/1.1 needs no agreement.
int ChooseProtocol(SSL* ssl, const unsigned char** chosen, unsigned char* chosen_length,
                   const unsigned char* offered, unsigned int offered_length, void* /*unused*/) {
  if (SSL_get_app_data(ssl) != kOnlyHttp2) return SSL_TLSEXT_ERR_NOACK;
  const int result = SSL_select_next_proto(const_cast<unsigned char**>(chosen), chosen_length,
                                           kOnlyHttp2, sizeof kOnlyHttp2, offered, offered_length);
  return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

void DemandClientCertificates(SSL_CTX* context, const std::filesystem::path& authority) {
  Require(SSL_CTX_load_verify_file(context, authority.c_str()), "--tls-client-ca", authority,
          "a PEM certificate");
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  // Without a name, OpenSSL fails every client that resumes a verified session.
  static constexpr unsigned char kName[] = "boxserve";
  SSL_CTX_set_session_id_context(context, kName, sizeof kName);
}

}  // namespace

TlsContext LoadTls(const TlsOptions& tls) {
  if (tls.certificate.empty() && tls.key.empty() && tls.peer_ca.empty()) return nullptr;
  if (tls.certificate.empty() || tls.key.empty()) {
    throw Error(Code::kInvalidArgument, "TLS needs both --tls-cert and --tls-key.");
  }
  TlsContext owner(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SSL_CTX* context = owner.get();
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_alpn_select_cb(context, ChooseProtocol, nullptr);
  // An encrypted key would otherwise make OpenSSL wait for a pass phrase on the terminal.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });
  Require(SSL_CTX_use_certificate_chain_file(context, tls.certificate.c_str()), "--tls-cert",
          tls.certificate, "a PEM certificate");
  Require(SSL_CTX_use_PrivateKey_file(context, tls.key.c_str(), SSL_FILETYPE_PEM) == 1 &&
              SSL_CTX_check_private_key(context) == 1,
          "--tls-key", tls.key, "the unencrypted PEM key of --tls-cert");
  if (!tls.peer_ca.empty()) DemandClientCertificates(context, tls.peer_ca);
  return owner;
}

bool HasExpired(const TlsContext& context) {
  return X509_cmp_current_time(X509_get0_notAfter(SSL_CTX_get0_certificate(context.get()))) < 0;
}

TlsConnection NewTlsConnection(const TlsContext& context, TlsProtocol protocol) {
  TlsConnection ssl(SSL_new(context.get()), SSL_free);
  if (!ssl) throw std::bad_alloc();
  SSL_set_accept_state(ssl.get());
  if (protocol == TlsProtocol::kHttp2) {
    SSL_set_app_data(ssl.get(), const_cast<unsigned char*>(kOnlyHttp2));
    // HTTP/2 forbids TLS 1.2's other ciphers.
    SSL_set_cipher_list(ssl.get(), "ECDHE+AESGCM:ECDHE+CHACHA20");
  }
  return ssl;
}

std::string TakeTlsError() {
  const char* reason = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  return reason ? reason : "no reason given";
}

}  // namespace boxserve
