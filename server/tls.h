#pragma once

#include <memory>
#include <string>

#include "server/options.h"

struct ssl_ctx_st;
struct ssl_st;

// The server's TLS, which is the same on both API ports.
namespace boxserve {

// A certificate, its key and any client CA, as they were when they were loaded.
using TlsContext = std::shared_ptr<ssl_ctx_st>;
using TlsConnection = std::unique_ptr<ssl_st, void (*)(ssl_st*)>;

enum class TlsProtocol { kHttp1, kHttp2 };

// Null if no file is named. Throws unless the files are complete, readable and matched.
TlsContext LoadTls(const TlsOptions& tls);

bool HasExpired(const TlsContext& context);

// Ready to accept a handshake. It keeps the context alive.
TlsConnection NewTlsConnection(const TlsContext& context, TlsProtocol protocol);

// OpenSSL's reason for this thread's last failure.
std::string TakeTlsError();

}  // namespace boxserve
