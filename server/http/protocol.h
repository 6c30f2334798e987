#pragma once

#include <memory>

#include "server/http/connection.h"
#include "server/http/messages.h"

namespace boxserve::http {

// HTTP/1.1 over a Connection. The library behind it is slow to compile, so it is seen by one file
// alone. Thread-safe.
class Protocol {
 public:
  // `refuse_malformed` words the reply, given its status, to a request that reaches no handler.
  Protocol(Handler handler, std::function<Response(int status)> refuse_malformed);
  ~Protocol();

  // Answers requests until the connection should be closed.
  void Serve(Connection& connection);

 private:
  class Library;
  std::unique_ptr<Library> library_;
};

}  // namespace boxserve::http
