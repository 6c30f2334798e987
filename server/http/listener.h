#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string_view>

#include "server/address.h"
#include "server/http/messages.h"
#include "server/tls.h"

namespace boxserve::http {

// An HTTP/1.1 port, with a thread for each connection.
class Listener {
 public:
  struct Options {
    Address address;
    std::string_view flag;  // The one that set the address.
    // A further one takes the place of whichever has kept the server waiting longest. So slow
    // clients cannot shut others out, however many they are.
    int max_connections = 0;
    std::chrono::milliseconds client_timeout{0};
    std::function<TlsContext()> tls = [] { return nullptr; };  // Asked for each connection.
  };

  // Starts to listen. Throws if it cannot.
  Listener(const Options& options, Handler handler);

  // Closes the port, and waits for the requests in progress.
  ~Listener();

  const Address& address() const { return address_; }

 private:
  class Impl;
  Address address_;
  std::unique_ptr<Impl> impl_;
};

}  // namespace boxserve::http
