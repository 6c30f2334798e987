#include "server/http/listener.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <set>
#include <system_error>
#include <thread>

#include "server/http/protocol.h"
#include "server/http/replies.h"

namespace boxserve::http {
namespace {

// With a short backlog, a burst of clients waits a second for a retransmission.
constexpr int kBacklog = 1024;
constexpr std::chrono::milliseconds kPauseWithoutDescriptors{10};

// Gives the descriptor, and sets the port if it was 0.
int ListenOn(Address& address, std::string_view flag) {
  SocketAddress bound = ToSocketAddress(address, flag);
  const int descriptor = socket(bound.get()->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int on = 1, off = 0;
  setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  setsockopt(descriptor, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);  // Connections inherit it.
  int result = bind(descriptor, bound.get(), bound.size);
  if (result == 0) result = listen(descriptor, kBacklog);
  if (result == 0) result = getsockname(descriptor, bound.get(), &bound.size);
  if (result != 0) {
    const std::string reason = std::generic_category().message(errno);
    close(descriptor);
    throw CannotListen(address, flag, reason);
  }
  // The port lies at the same offset in both families.
  address.port = ntohs(reinterpret_cast<const sockaddr_in*>(bound.get())->sin_port);
  return descriptor;
}

}  // namespace

class Listener::Impl {
 public:
  Impl(int descriptor, Options options, Handler handler)
      : descriptor_(descriptor),
        options_(std::move(options)),
        protocol_(std::move(handler), Malformed),
        acceptor_([this] { AcceptUntilClosed(); }) {}

  ~Impl() {
    closed_ = true;
    shutdown(descriptor_, SHUT_RDWR);  // Ends the wait in accept4.
    acceptor_.join();
    close(descriptor_);
    std::unique_lock lock(mutex_);
    for (Connection* connection : connections_) connection->TakeNoMoreRequests();
    no_threads_.wait(lock, [this] { return threads_ == 0; });
  }

 private:
  void AcceptUntilClosed() {
    while (!closed_) {
      const int accepted = accept4(descriptor_, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
      if (accepted >= 0) {
        Start(std::make_unique<Connection>(accepted, options_.tls(), options_.client_timeout));
      } else if (errno == EMFILE || errno == ENFILE) {
        std::unique_lock lock(mutex_);
        EvictSlowest();
        lock.unlock();
        std::this_thread::sleep_for(kPauseWithoutDescriptors);
      }
    }
  }

  void Start(std::unique_ptr<Connection> connection) {
    const std::lock_guard lock(mutex_);
    if (std::ssize(connections_) >= options_.max_connections) EvictSlowest();
    if (std::ssize(connections_) >= options_.max_connections) return;
    Connection* const added = connection.get();
    try {
      std::thread(&Impl::Serve, this, std::move(connection)).detach();
    } catch (const std::system_error&) {
      EvictSlowest();  // Frees a thread for the next client.
      return;
    }
    connections_.insert(added);
    ++threads_;
  }

  void Serve(std::unique_ptr<Connection> connection) {
    protocol_.Serve(*connection);
    const std::lock_guard lock(mutex_);
    connections_.erase(connection.get());
    connection.reset();
    --threads_;
    if (threads_ == 0) no_threads_.notify_all();
  }

  // Needs the lock. A connection that waits for the server is never evicted.
  void EvictSlowest() {
    const auto slowest = std::ranges::min_element(connections_, {}, &Connection::waiting_since);
    if (slowest == connections_.end()) return;
    if ((*slowest)->waiting_since() == Connection::Clock::time_point::max()) return;
    (*slowest)->Evict();
    connections_.erase(slowest);
  }

  const int descriptor_;
  const Options options_;
  Protocol protocol_;
  std::atomic<bool> closed_ = false;
  std::mutex mutex_;
  std::set<Connection*> connections_;  // Without those that were evicted.
  int threads_ = 0;
  std::condition_variable no_threads_;
  std::thread acceptor_;
};

Listener::Listener(const Options& options, Handler handler)
    : address_(ResolveForListening(options.address, options.flag)),
      impl_(std::make_unique<Impl>(ListenOn(address_, options.flag), options, std::move(handler))) {
}

Listener::~Listener() = default;

}  // namespace boxserve::http
