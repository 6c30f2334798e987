#pragma once

#include <future>
#include <memory>

#include "server/http/messages.h"
#include "server/pipeline.h"

namespace boxserve::http {

// Calls start(call, done), and blocks until `done` is given the result. The call is cancelled if
// the client hangs up meanwhile.
template <typename Result, typename Start>
Result Await(const Request& request, Start start) {
  constexpr std::chrono::milliseconds kHangUpCheck{50};
  const Call call{.protocol = "http"};
  const auto promise = std::make_shared<std::promise<Result>>();
  std::future<Result> result = promise->get_future();
  start(call, [promise](Result done) { promise->set_value(std::move(done)); });
  while (result.wait_for(kHangUpCheck) == std::future_status::timeout) {
    if (request.client_has_gone()) *call.cancelled = true;
  }
  return result.get();
}

}  // namespace boxserve::http
