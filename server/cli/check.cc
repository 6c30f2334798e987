#include <algorithm>
#include <thread>

#include "core/api/request.h"
#include "server/cli/commands.h"
#include "server/cli/detector.h"
#include "server/cli/table.h"

namespace boxserve::cli {
namespace {

constexpr std::chrono::milliseconds kPollInterval{200};

v1::ListModelsResponse WaitForModels(Connection& server, Clock::time_point deadline) {
  while (true) {
    const bool last_try = Clock::now() >= deadline;
    try {
      v1::ListModelsResponse list = server.ListModels();
      const bool loading =
          list.models().empty() || std::ranges::any_of(list.models(), [](const v1::Model& model) {
            return model.state() == v1::MODEL_STATE_LOADING;
          });
      if (!loading || last_try) return list;
    } catch (const Error& error) {
      if (last_try || error.code() != Code::kUnavailable) throw;
    }
    std::this_thread::sleep_for(kPollInterval);
  }
}

std::shared_ptr<const v1::DetectRequest> Gradient(const std::string& model) {
  constexpr int kSide = 128;
  auto request = std::make_shared<v1::DetectRequest>();
  request->set_model(model);
  v1::RawImage& image = *request->mutable_raw_image();
  image.set_width(kSide);
  image.set_height(kSide);
  image.set_format(v1::PIXEL_FORMAT_GRAY);
  for (int i = 0; i < kSide * kSide; ++i) {
    image.mutable_pixels()->push_back(static_cast<char>(i / kSide + i % kSide));
  }
  return request;
}

}  // namespace

int Check(const CheckOptions& options) {
  const std::unique_ptr<Connection> server = ConnectToServer(options.target);
  const v1::ListModelsResponse list = WaitForModels(*server, Clock::now() + options.wait);
  if (list.models().empty()) {
    throw Error(Code::kNotFound, "The server has no models. Look at its --models folder.");
  }
  Rows rows;
  bool passed = true;
  for (const v1::Model& model : list.models()) {
    const Reply reply = Send(*server, Gradient(model.name())).get();
    const v1::Execution& execution = reply.response().execution();
    const std::string& problem = reply.has_status() ? reply.status().message() : model.error();
    const bool works = !reply.has_status() && problem.empty();
    rows.push_back(
        {model.name(), works ? "ok" : "failed",
         works ? fmt::format("{:.0f} ms on {}", execution.times().total_ms(), execution.device())
               : problem});
    passed = passed && works;
  }
  fmt::print("{}", Table(rows));
  return passed ? 0 : 1;
}

}  // namespace boxserve::cli
