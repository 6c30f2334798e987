// Any request gets exactly one reply that can be sent, and none is the server's own error. An input
// is a DetectRequest as gRPC carries it, or "?", an HTTP query, a newline and a body. A body
// that starts with "--" is a form whose boundary is "x".
#include "tests/fuzz/request_fuzzer.h"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <unistd.h>

#include <future>

#include "core/base/log.h"
#include "core/engine/engine.h"
#include "server/grpc/bounded_parse.h"
#include "server/http/detect_body.h"
#include "server/translate.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/fake_runtime.h"

namespace boxserve::fuzz {
namespace {

Engine& SharedEngine() {
  static Observer observer;
  static const std::unique_ptr<Engine> engine = [] {
    log::Configure(log::Level::kOff, log::Format::kText);
    const auto folder =
        std::filesystem::temp_directory_path() / fmt::format("boxserve-fuzz-{}", getpid());
    std::filesystem::create_directory(folder);
    std::ofstream(folder / "faces.ts") << "face";
    std::ofstream(folder / "broken.ts") << "broken";
    auto made = std::make_unique<Engine>(EngineOptions{.models = folder,
                                                       .default_model = "faces",
                                                       .poll_interval = {},
                                                       .limits = {.max_pixels = 100'000}},
                                         std::make_unique<test::FakeRuntime>(), observer);
    made->Start();
    std::filesystem::remove_all(folder);
    return made;
  }();
  return *engine;
}

// Takes the text before `separator`, and the separator, off `text`.
std::string_view Take(std::string_view& text, char separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(head.size() + 1, text.size()));
  return head;
}

OwnedRequest FromHttp(std::string_view input) {
  std::multimap<std::string, std::string> query;
  for (std::string_view line = Take(input, '\n'); !line.empty();) {
    std::string_view value = Take(line, '&');
    const std::string_view key = Take(value, '=');
    query.emplace(key, value);
  }
  const char* type = input.starts_with("--") ? "multipart/form-data; boundary=x" : "";
  return http::ReadDetection(type, std::string(input), query);
}

OwnedRequest FromGrpc(std::string_view input) {
  google::protobuf::io::ArrayInputStream to_check(input.data(), static_cast<int>(input.size()));
  google::protobuf::io::ArrayInputStream to_parse(input.data(), static_cast<int>(input.size()));
  v1::DetectRequest message;
  try {
    CheckFieldLimits(to_check, *v1::DetectRequest::descriptor());
  } catch (const Error& error) {
    Require(error.code() == Code::kResourceExhausted || !message.ParseFromString(input),
            "only what protobuf refuses is called malformed");
    throw;
  }
  ParseChecked(to_parse, message);
  return FromProto(std::move(message));
}

Outcome Detect(const OwnedRequest& owned) {
  // A second reply would throw from set_value.
  const auto reply = std::make_shared<std::promise<Outcome>>();
  std::future<Outcome> outcome = reply->get_future();
  SharedEngine().Detect(owned.request, [reply](Outcome one) { reply->set_value(std::move(one)); });
  return outcome.get();
}

Outcome Serve(std::string_view input) {
  try {
    return Detect(input.starts_with('?') ? FromHttp(input.substr(1)) : FromGrpc(input));
  } catch (const Error& error) {
    return Outcome{.result = error};
  }
}

}  // namespace

Code AnswerTo(std::string_view input) {
  const Outcome outcome = Serve(input);
  const auto* error = std::get_if<Error>(&outcome.result);
  const Code code = error ? error->code() : Code::kOk;
  Require(code != Code::kInternal, "no request causes an internal error");
  Require(!error || error->retry_after().count() == 0, "nothing is left in flight");
  Require(outcome.model.empty() || outcome.model == "faces" || outcome.model == "broken",
          "a caller cannot choose a metric's label");
  const Reply reply = ToProto(outcome);
  Require(Reply().ParseFromString(reply.SerializeAsString()), "a client can read the reply");
  Require(ToJson(reply).starts_with('{'), "the reply can be JSON");
  return code;
}

}  // namespace boxserve::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  boxserve::fuzz::AnswerTo({reinterpret_cast<const char*>(data), size});
  return 0;
}
