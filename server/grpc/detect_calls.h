#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include "server/grpc/grpc_port.h"
#include "server/grpc/open_calls.h"
#include "server/pipeline.h"
#include "server/translate.h"

// Detect and DetectStream on gRPC's callback API. Both read bytes rather than messages, so that a
// caller is judged before its upload is taken, and a message that does not parse gets a real error.
namespace boxserve {

using DetectReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, google::protobuf::Message>;
using StreamReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, Reply>;

// Serves the one message of a call that takes images, and calls `done` once, on any thread.
using UnaryReply = std::variant<v1::Status, std::unique_ptr<google::protobuf::Message>>;
using UnaryDone = std::function<void(UnaryReply)>;
using UnaryMethod = void(grpc::ByteBuffer& bytes, Pipeline& pipeline, const Call& call,
                         UnaryDone done);
UnaryMethod ServeDetect;

// The reactors free themselves when their calls are done.
DetectReactor* StartUnary(grpc::CallbackServerContext& context, Pipeline& pipeline,
                          OpenCalls& calls, GrpcPort& port, UnaryMethod* method);
StreamReactor* StartStream(grpc::CallbackServerContext& context, Pipeline& pipeline,
                           OpenCalls& streams, GrpcPort& port);

Call CallOf(const grpc::CallbackServerContext& context, std::string_view protocol);

// UNAVAILABLE, for the calls that a shutdown ends.
Error ShuttingDown();

// Within the limits of bounded_parse.h. Empties `bytes`, to give their memory back. Throws.
void ParseBounded(grpc::ByteBuffer& bytes, google::protobuf::Message& message);

std::optional<Error> CheckToken(const grpc::CallbackServerContext& context,
                                const Pipeline& pipeline);

// Also puts the retry hint and the request id into the call's trailing metadata.
grpc::Status ToGrpc(const v1::Status& status, grpc::CallbackServerContext& context);

}  // namespace boxserve
