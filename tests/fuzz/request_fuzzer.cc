// Any request gets exactly one reply that can be sent, and none is the server's own error. An input
// is a DetectRequest as gRPC carries it, or "?", an HTTP query, a newline and a body.
#include "tests/fuzz/request_fuzzer.h"

#include <unistd.h>

#include <future>

#include "core/base/log.h"
#include "core/engine/engine.h"
#include "server/http/query.h"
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

v1::DetectRequest FromHttp(std::string_view input) {
  std::multimap<std::string, std::string> query;
  for (std::string_view line = Take(input, '\n'); !line.empty();) {
    std::string_view value = Take(line, '&');
    const std::string_view key = Take(value, '=');
    query.emplace(key, value);
  }
  v1::DetectRequest message = http::ParseQuery(query);
  *(message.has_raw_image() ? message.mutable_raw_image()->mutable_pixels()
                            : message.mutable_encoded_image()) = input;
  return message;
}

Outcome Detect(const v1::DetectRequest& message) {
  // A second reply would throw from set_value.
  const auto reply = std::make_shared<std::promise<Outcome>>();
  std::future<Outcome> outcome = reply->get_future();
  SharedEngine().Detect(FromProto(message),
                        [reply](Outcome one) { reply->set_value(std::move(one)); });
  return outcome.get();
}

std::optional<Outcome> Serve(std::string_view input) {
  try {
    if (input.starts_with('?')) return Detect(FromHttp(input.substr(1)));
    v1::DetectRequest message;
    if (!message.ParseFromString(input)) return std::nullopt;  // gRPC answers these itself.
    return Detect(message);
  } catch (const Error& error) {
    return Outcome{.result = error};
  }
}

}  // namespace

std::optional<Code> AnswerTo(std::string_view input) {
  const std::optional<Outcome> outcome = Serve(input);
  if (!outcome) return std::nullopt;
  const auto* error = std::get_if<Error>(&outcome->result);
  const Code code = error ? error->code() : Code::kOk;
  Require(code != Code::kInternal, "no request causes an internal error");
  Require(!error || error->retry_after().count() == 0, "nothing is left in flight");
  Require(outcome->model.empty() || outcome->model == "faces" || outcome->model == "broken",
          "a caller cannot choose a metric's label");
  const Reply reply = ToProto(*outcome);
  Require(Reply().ParseFromString(reply.SerializeAsString()), "a client can read the reply");
  Require(ToJson(reply).starts_with('{'), "the reply can be JSON");
  return code;
}

}  // namespace boxserve::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  boxserve::fuzz::AnswerTo({reinterpret_cast<const char*>(data), size});
  return 0;
}
