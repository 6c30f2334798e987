#pragma once

#include <grpcpp/passive_listener.h>
#include <grpcpp/resource_quota.h>

#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "server/address.h"
#include "server/credentials.h"
#include "server/grpc/grpc_connection.h"

namespace boxserve {

// Accepts gRPC's connections, and hands each to the server through a GrpcConnection.
class GrpcPort {
 public:
  // Takes the port, or throws. `credentials` must outlive it.
  GrpcPort(const Address& address, const Credentials& credentials, const grpc::ResourceQuota& quota,
           std::shared_ptr<UploadGate> gate, int64_t largest_message_bytes);
  ~GrpcPort() { Close(); }

  // `server` must live until Close.
  void Start(grpc::experimental::PassiveListener& server);

  // Accepts no more connections. Those that are open go on.
  void Close();

  const Address& address() const { return address_; }

  // The connection of a call, by its context's peer(). Null if it has closed.
  std::shared_ptr<GrpcConnection> Find(const std::string& peer);

 private:
  void Accept(std::unique_ptr<EventEngine::Endpoint> socket);

  Address address_;
  const Credentials& credentials_;
  const GrpcConnection::Options options_;
  grpc::experimental::PassiveListener* server_ = nullptr;
  std::unique_ptr<EventEngine::Listener> listener_;
  std::future<void> closed_;

  std::mutex mutex_;
  uint64_t accepted_ = 0;
  std::map<std::string, std::weak_ptr<GrpcConnection>> connections_;
};

}  // namespace boxserve
