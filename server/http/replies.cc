#include "server/http/replies.h"

#include "core/base/text.h"
#include "server/pipeline.h"
#include "server/translate.h"
#include "server/units.h"

namespace boxserve::http {
namespace {

int HttpStatus(const Error& error) {
  switch (error.code()) {
    case Code::kInvalidArgument:
    case Code::kFailedPrecondition: return 400;
    case Code::kUnauthenticated: return 401;
    case Code::kPermissionDenied: return 403;
    case Code::kNotFound: return 404;
    // Clients and proxies retry a 429, which is no use to a request that is too large.
    case Code::kResourceExhausted: return error.retry_after().count() > 0 ? 429 : 413;
    case Code::kCancelled: return 499;
    case Code::kUnimplemented: return 501;
    case Code::kUnavailable: return 503;
    case Code::kDeadlineExceeded: return 504;
    default: return 500;
  }
}

Error WhyMalformed(int status) {
  switch (status) {
    case 408:
      return Error(Code::kDeadlineExceeded,
                   "The request's headers did not arrive within --client-timeout. Send it again.");
    case 413: return Error(Code::kResourceExhausted, "The body is far over --max-request-bytes.");
    case 414:
      return Error(Code::kResourceExhausted,
                   "The path and query are over {}. Send fewer labels, or use gRPC.",
                   FormatBytes(kLongestTarget));
    case 431:
      return Error(Code::kResourceExhausted, "The headers are over {}. Send fewer.",
                   FormatBytes(kLongestHead));
    default:
      return Error(Code::kInvalidArgument,
                   "The request is not valid HTTP/1.1, or has over 100 headers, or one over 8KiB.");
  }
}

}  // namespace

Response Json(const google::protobuf::Message& message) {
  return {.content_type = "application/json", .body = ToJson(message) + '\n'};
}

Response Failure(const Error& error, std::string_view request_id) {
  Response response = Json(ToProto(error, request_id));
  response.status = HttpStatus(error);
  response.error = ValidUtf8(error.what());
  const auto retry_after = std::chrono::ceil<std::chrono::seconds>(error.retry_after());
  if (retry_after.count() > 0) {
    response.headers["Retry-After"] = std::to_string(retry_after.count());
  }
  if (response.status == 401) response.headers["WWW-Authenticate"] = "Bearer";
  return response;
}

Response RefuseDetection(Pipeline& pipeline, const Error& error, std::string_view request_id) {
  const Outcome outcome = pipeline.Refuse({.protocol = "http"}, error, request_id);
  Response response = Failure(error, outcome.request_id);
  if (error.code() == Code::kDeadlineExceeded) response.status = 408;  // The client was slow.
  return response;
}

Response Malformed(int status) {
  Response response = Failure(WhyMalformed(status));
  response.status = status;
  return response;
}

}  // namespace boxserve::http
