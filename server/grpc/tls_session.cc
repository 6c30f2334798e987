#include "server/grpc/tls_session.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <array>
#include <utility>

#include "core/base/log.h"

namespace boxserve {
namespace {

// OpenSSL's memory buffers never shrink, so they are given a record's worth at a time.
constexpr size_t kRecordBytes = SSL3_RT_MAX_PLAIN_LENGTH;

}  // namespace

TlsSession::TlsSession(const TlsContext& context)
    : ssl_(NewTlsConnection(context, TlsProtocol::kHttp2)) {
  SSL_set_bio(ssl_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
}

bool TlsSession::Decrypt(std::string_view bytes,
                         const std::function<void(std::string_view)>& receive) {
  std::array<char, kRecordBytes> plain;
  for (size_t start = 0; start < bytes.size(); start += kRecordBytes) {
    const std::string_view piece = bytes.substr(start, kRecordBytes);
    BIO_write(SSL_get_rbio(ssl_.get()), piece.data(), static_cast<int>(piece.size()));
    ERR_clear_error();
    int count = SSL_read(ssl_.get(), plain.data(), plain.size());
    for (; count > 0; count = SSL_read(ssl_.get(), plain.data(), plain.size())) {
      receive({plain.data(), static_cast<size_t>(count)});
    }
    const int error = SSL_get_error(ssl_.get(), count);
    if (error == SSL_ERROR_SSL) log::Debug("TLS with a gRPC client failed: {}", TakeTlsError());
    if (error != SSL_ERROR_WANT_READ) return false;
  }
  return true;
}

bool TlsSession::established() const { return SSL_is_init_finished(ssl_.get()) == 1; }

void TlsSession::Encrypt(std::string_view plain) {
  for (size_t start = 0; start < plain.size(); start += kRecordBytes) {
    const std::string_view piece = plain.substr(start, kRecordBytes);
    SSL_write(ssl_.get(), piece.data(), static_cast<int>(piece.size()));
    CollectOutput();
  }
}

std::string TlsSession::TakeOutput() {
  CollectOutput();
  return std::exchange(output_, {});
}

void TlsSession::CollectOutput() {
  BIO* written = SSL_get_wbio(ssl_.get());
  const size_t count = BIO_ctrl_pending(written);
  if (count == 0) return;
  output_.resize(output_.size() + count);
  BIO_read(written, &output_[output_.size() - count], static_cast<int>(count));
}

}  // namespace boxserve
