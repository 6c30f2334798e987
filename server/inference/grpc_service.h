#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>

#include "server/grpc/grpc_port.h"
#include "server/grpc/open_calls.h"
#include "server/pipeline.h"

namespace boxserve::inference {

// inference.GRPCInferenceService. Its ModelInfer calls count among `calls`, as Detect's do. The
// arguments must outlive it.
std::unique_ptr<grpc::Service> MakeGrpcService(Pipeline& pipeline, OpenCalls& calls,
                                               GrpcPort& port);

}  // namespace boxserve::inference
