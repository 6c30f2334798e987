#pragma once

#include <memory>

#include "server/grpc/detect_calls.h"
#include "server/track/turns.h"

namespace boxserve {

using TrackReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, v1::TrackResponse>;

// Track on gRPC's callback API. The reactor frees itself when its call is done.
TrackReactor* StartTrack(grpc::CallbackServerContext& context, Pipeline& pipeline,
                         OpenCalls& streams, GrpcPort& port, std::shared_ptr<Turns> turns);

}  // namespace boxserve
