#pragma once

#include <memory>

#include "server/address.h"

namespace boxserve {

class Pipeline;

// boxserve.v1.DetectionService, health and reflection.
class GrpcServer {
 public:
  // Starts to listen, as not ready. `pipeline` must outlive it. Throws if it cannot listen.
  explicit GrpcServer(Pipeline& pipeline);
  ~GrpcServer();

  const Address& address() const;
  int open_streams() const;
  int64_t upload_bytes() const;  // The room that large requests hold while they arrive.

  void SetHealth(bool ready, bool live);

  // Call it several times a second.
  void DropSlowClients();

  // Ends every call as soon as what the engine has accepted from it is answered. Does not block.
  void Interrupt();

  // Interrupts, waits until the clients have taken their replies, and closes the port.
  void Stop();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

// Has gRPC and protobuf write through boxserve's log, so that every line is of one format.
void RouteLibraryLogs();

}  // namespace boxserve
