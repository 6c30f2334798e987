#include "server/http/protocol.h"

#define CPPHTTPLIB_REQUEST_URI_MAX_LENGTH boxserve::http::kLongestTarget
// Above our limit, at which the library would hang up with no reply.
#define CPPHTTPLIB_MAX_LINE_LENGTH (boxserve::http::kLongestHead + 1)
// A quarter of the system calls for a large body.
#define CPPHTTPLIB_RECV_BUFSIZ (size_t{64} << 10)
#include <httplib.h>

#include <utility>

namespace boxserve::http {
namespace {

constexpr int kRequestsPerConnection = 1000;
// How much of a refused body is discarded, since many clients read no reply until they have sent
// it all. It is above any --max-request-bytes.
constexpr size_t kLongestBody = size_t{2} << 30;

// One request's view of its connection. The library is kept from the socket itself.
class Exchange : public httplib::Stream {
 public:
  explicit Exchange(Connection& used) : connection(used) {}

  ssize_t read(char* bytes, size_t size) override {
    if (head_parsed) return connection.Read(bytes, size);
    if (head_bytes >= kLongestHead) return 0;
    const ssize_t count = connection.Read(bytes, size);
    head_bytes += std::max<ssize_t>(count, 0);
    return count;
  }
  ssize_t write(const char* bytes, size_t size) override { return connection.Write({bytes, size}); }

  // True would make the library take the next request for the body of a POST that has no length.
  bool is_readable() const override { return false; }
  bool wait_readable() const override { return true; }
  bool wait_writable() const override { return true; }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  socket_t socket() const override { return INVALID_SOCKET; }
  time_t duration() const override { return 0; }

  Connection& connection;
  std::string path;
  std::string content_type;
  size_t head_bytes = 0;
  bool head_parsed = false;
  bool in_step = false;  // The next byte on the connection starts a request.
};

// The library passes nothing of ours to its handlers. They run on the connection's thread.
thread_local Exchange* current_exchange = nullptr;

void Fill(Response response, httplib::Response& out) {
  out.status = response.status;
  for (const auto& [name, value] : response.headers) out.set_header(name, value);
  if (response.status == 204) return;
  out.set_content(std::move(response.body), response.content_type);
}

void Handle(const Handler& handler, const httplib::Request& in, httplib::Response& out,
            const httplib::ContentReader* reader) {
  Exchange& exchange = *current_exchange;
  Connection& connection = exchange.connection;
  exchange.in_step = true;
  const auto read_body = [&](const std::function<void(std::string_view)>& receive) {
    if (reader == nullptr) return BodyEnd::kBrokenOff;
    connection.BeginClientsTurn();
    const bool complete = (*reader)([&](const char* data, size_t size) {
      receive({data, size});
      return true;
    });
    connection.BeginServersTurn();
    if (complete) return BodyEnd::kComplete;
    exchange.in_step = false;
    return connection.timed_out() ? BodyEnd::kTooSlow : BodyEnd::kBrokenOff;
  };
  connection.BeginServersTurn();
  Fill(handler({.method = in.method == "HEAD" ? "GET" : std::string_view(in.method),
                .path = exchange.path,
                .query = in.params,
                .content_length = in.get_header_value_u64("Content-Length"),
                .content_type = exchange.content_type,
                .header = [&](const char* name) { return in.get_header_value(name); },
                .read_body = read_body,
                .stop_reading = [&] { connection.StopReading(); },
                .client_has_gone = [&] { return connection.ClientHasGone(); }}),
       out);
  connection.BeginClientsTurn();
}

// The library says 400 whyever a head did not parse.
int StatusOfMalformed(const httplib::Request& in, int status) {
  const Exchange& exchange = *current_exchange;
  if (exchange.connection.timed_out()) return 408;
  if (exchange.head_bytes >= kLongestHead) return in.method.empty() ? 414 : 431;
  return status;
}

}  // namespace

class Protocol::Library : public httplib::Server {
 public:
  using httplib::Server::process_request;
};

Protocol::Protocol(Handler handler, std::function<Response(int status)> refuse_malformed)
    : library_(std::make_unique<Library>()) {
  using Routing = httplib::Server::HandlerResponse;
  library_->set_keep_alive_max_count(kRequestsPerConnection);
  library_->set_keep_alive_timeout(kIdleTimeout);
  library_->set_payload_max_length(kLongestBody);
  library_->set_default_headers(
      {{"X-Content-Type-Options", "nosniff"}, {"Cache-Control", "no-store"}});

  // Only a routed handler can stream a body, so Serve sends every POST to this one. Everything
  // else is answered before routing, where the library has not yet buffered a body.
  library_->Post(
      "/", [handler](const httplib::Request& in, httplib::Response& out,
                     const httplib::ContentReader& reader) { Handle(handler, in, out, &reader); });
  library_->set_pre_routing_handler(
      [handler = std::move(handler)](const httplib::Request& in, httplib::Response& out) {
        if (in.method == "POST") return Routing::Unhandled;
        Handle(handler, in, out, nullptr);
        return Routing::Handled;
      });
  library_->set_error_handler(
      [refuse = std::move(refuse_malformed)](const httplib::Request& in, httplib::Response& out) {
        if (!out.body.empty()) return Routing::Unhandled;
        Fill(refuse(StatusOfMalformed(in, out.status)), out);
        return Routing::Handled;
      });
}

Protocol::~Protocol() = default;

void Protocol::Serve(Connection& connection) {
  for (int left = kRequestsPerConnection; left > 0 && connection.AwaitRequest(); --left) {
    Exchange exchange(connection);
    const auto on_head_parsed = [&](httplib::Request& in) {
      exchange.head_parsed = true;
      exchange.path = std::exchange(in.path, "/");
      // The library would take a form apart as it arrives, and buffer some of it beyond our limits.
      exchange.content_type = in.get_header_value("Content-Type");
      in.headers.erase("Content-Type");
    };
    bool closed = false;
    current_exchange = &exchange;
    const bool answered = library_->process_request(exchange, "", 0, "", 0, /*close=*/left == 1,
                                                    closed, on_head_parsed);
    current_exchange = nullptr;
    if (!answered || closed || !exchange.in_step) break;
  }
  connection.Linger();
}

}  // namespace boxserve::http
