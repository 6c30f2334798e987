#include "server/grpc/grpc_port.h"

#include <grpc/impl/channel_arg_names.h>
#include <sys/un.h>

#include <utility>

namespace boxserve {
namespace {

using grpc_event_engine::experimental::MemoryAllocator;
using ResolvedAddress = EventEngine::ResolvedAddress;

class SocketSettings : public grpc_event_engine::experimental::EndpointConfig {
 public:
  explicit SocketSettings(const grpc::ResourceQuota& quota) : quota_(quota) {}

  std::optional<int> GetInt(std::string_view key) const override {
    // Otherwise a second server would share the port.
    return key == GRPC_ARG_ALLOW_REUSEPORT ? std::optional(0) : std::nullopt;
  }
  std::optional<std::string_view> GetString(std::string_view /*key*/) const override { return {}; }
  void* GetVoidPointer(std::string_view key) const override {
    return key == GRPC_ARG_RESOURCE_QUOTA ? quota_.c_resource_quota() : nullptr;
  }

 private:
  const grpc::ResourceQuota& quota_;
};

// A listener demands a factory, but its sockets take their buffers from the settings' quota.
class NoAllocators : public grpc_event_engine::experimental::MemoryAllocatorFactory {
 public:
  MemoryAllocator CreateMemoryAllocator(std::string_view /*name*/) override { return {}; }
};

// gRPC's end of a connection. The peer's address is all that gRPC tells a call about its
// connection, so this gives the connection's name there, as the path of a Unix socket.
class ServerEnd : public EventEngine::Endpoint {
 public:
  ServerEnd(std::shared_ptr<GrpcConnection> connection, const std::string& name)
      : connection_(std::move(connection)) {
    sockaddr_un path{.sun_family = AF_UNIX};
    name.copy(path.sun_path, sizeof path.sun_path - 1);
    address_ = ResolvedAddress(reinterpret_cast<const sockaddr*>(&path), sizeof path);
  }
  ~ServerEnd() override { connection_->Close(); }

  bool Read(GrpcConnection::Done done, SliceBuffer* buffer, ReadArgs /*args*/) override {
    return connection_->Read(std::move(done), buffer);
  }
  bool Write(GrpcConnection::Done done, SliceBuffer* data, WriteArgs /*args*/) override {
    return connection_->Write(std::move(done), data);
  }
  const ResolvedAddress& GetPeerAddress() const override { return address_; }
  const ResolvedAddress& GetLocalAddress() const override { return address_; }
  std::shared_ptr<TelemetryInfo> GetTelemetryInfo() const override { return nullptr; }

 private:
  std::shared_ptr<GrpcConnection> connection_;
  ResolvedAddress address_;
};

}  // namespace

GrpcPort::GrpcPort(const Address& address, const Credentials& credentials,
                   const grpc::ResourceQuota& quota, std::shared_ptr<UploadGate> gate,
                   int64_t largest_message_bytes)
    : address_(ResolveForListening(address, "--grpc")),
      credentials_(credentials),
      options_{grpc_event_engine::experimental::GetDefaultEventEngine(), std::move(gate),
               largest_message_bytes} {
  std::promise<void> closed;
  closed_ = closed.get_future();
  auto listener = options_.events->CreateListener(
      [this](std::unique_ptr<EventEngine::Endpoint> socket, MemoryAllocator /*unused*/) {
        Accept(std::move(socket));
      },
      [closed = std::move(closed)](const absl::Status& /*status*/) mutable { closed.set_value(); },
      SocketSettings(quota), std::make_unique<NoAllocators>());
  if (!listener.ok()) throw CannotListen(address, "--grpc", listener.status().message());
  listener_ = *std::move(listener);
  SocketAddress target = ToSocketAddress(address_, "--grpc");
  const absl::StatusOr<int> port = listener_->Bind(ResolvedAddress(target.get(), target.size));
  if (!port.ok()) throw CannotListen(address, "--grpc", port.status().message());
  address_.port = *port;
}

void GrpcPort::Start(grpc::experimental::PassiveListener& server) {
  server_ = &server;
  const absl::Status status = listener_->Start();
  if (!status.ok()) throw CannotListen(address_, "--grpc", status.message());
}

void GrpcPort::Close() {
  listener_.reset();
  if (server_ != nullptr) closed_.wait();  // For an Accept that is under way.
}

std::shared_ptr<GrpcConnection> GrpcPort::Find(const std::string& peer) {
  const std::lock_guard lock(mutex_);
  const auto found = connections_.find(peer);
  return found == connections_.end() ? nullptr : found->second.lock();
}

void GrpcPort::Accept(std::unique_ptr<EventEngine::Endpoint> socket) {
  // Not make_shared, whose memory the weak pointer below would keep.
  const std::shared_ptr<GrpcConnection> connection(
      new GrpcConnection(std::move(socket), credentials_.tls(), options_));
  std::unique_lock lock(mutex_);
  constexpr uint64_t kAcceptsPerSweep = 256;
  if (accepted_ % kAcceptsPerSweep == 0) {
    std::erase_if(connections_, [](const auto& entry) { return entry.second.expired(); });
  }
  const std::string name = fmt::format("/connection/{}", ++accepted_);
  connections_["unix:" + name] = connection;
  lock.unlock();
  // It fails only during a shutdown, and then closes the connection.
  server_->AcceptConnectedEndpoint(std::make_unique<ServerEnd>(connection, name)).IgnoreError();
}

}  // namespace boxserve
