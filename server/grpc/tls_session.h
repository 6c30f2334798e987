#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "server/tls.h"

namespace boxserve {

// The server's end of TLS for HTTP/2, from bytes to bytes. It does no I/O, and is not thread-safe.
class TlsSession {
 public:
  explicit TlsSession(const TlsContext& context);

  // Passes on what the client's bytes decrypt to. False once the session has failed or ended.
  [[nodiscard]] bool Decrypt(std::string_view bytes,
                             const std::function<void(std::string_view)>& receive);

  bool established() const;
  void Encrypt(std::string_view plain);  // Only once it is established.

  // What is due to the client: the handshake, alerts and whatever was encrypted.
  std::string TakeOutput();

 private:
  void CollectOutput();

  TlsConnection ssl_;
  std::string output_;
};

}  // namespace boxserve
