#include "server/inference/infer.h"

#include <algorithm>

#include "core/base/text.h"
#include "server/inference/inputs.h"
#include "server/inference/outputs.h"

namespace boxserve::inference {
namespace {

// As with tiles, one request leaves half of the room to others.
int MostImages(const Limits& limits) {
  return std::max(1, std::min(limits.max_queue, limits.max_requests_in_flight) / 2);
}

pb::ModelInferResponse ReplyTo(std::vector<Outcome>& outcomes, const OutputChoice& choice) {
  std::vector<Response> responses;
  responses.reserve(outcomes.size());
  for (Outcome& outcome : outcomes)
    responses.push_back(std::get<Response>(std::move(outcome.result)));
  const Response& first = responses.front();
  const auto is_like_first = [&](const Response& other) {
    return other.model_digest == first.model_digest;
  };
  if (!std::ranges::all_of(responses, is_like_first)) {
    throw Error(Code::kUnavailable,
                "The model was replaced in the middle of the batch. Send it again.");
  }

  pb::ModelInferResponse message;
  message.set_model_name(ValidUtf8(outcomes.front().model));
  message.set_model_version(kOnlyVersion);
  message.set_id(ValidUtf8(outcomes.front().request_id));
  auto& parameters = *message.mutable_parameters();
  parameters["model_digest"].set_string_param(first.model_digest);
  parameters["truncated"].set_bool_param(std::ranges::any_of(responses, &Response::truncated));
  AddOutputs(responses, choice, message);
  return message;
}

// Each image's callback fills its own place, and the last to do so answers.
struct Gathering {
  InferResult Conclude() {
    const auto failed = std::ranges::find_if(
        outcomes, [](const Outcome& one) { return std::holds_alternative<Error>(one.result); });
    if (failed != outcomes.end()) return std::move(*failed);
    try {
      return ReplyTo(outcomes, choice);
    } catch (const Error& error) {
      return Outcome{.request_id = outcomes.front().request_id, .result = error};
    }
  }

  OutputChoice choice;
  std::function<void(InferResult)> done;
  std::vector<Outcome> outcomes;
  std::atomic<size_t> unanswered = 0;
};

}  // namespace

void Infer(pb::ModelInferRequest message, Pipeline& pipeline, const Call& call,
           std::function<void(InferResult)> done) {
  const auto batch = std::make_shared<Gathering>();
  std::vector<OwnedRequest> requests;
  try {
    const std::string model =
        ServedName(pipeline.engine(), message.model_name(), message.model_version());
    batch->choice.wanted = WantedOutputs(message);
    requests = TakeRequests(message, model, MostImages(pipeline.options().engine.limits));
  } catch (const Error& error) {
    return done(pipeline.Refuse(call, error, message.id()));
  }
  batch->choice.letterboxed = requests.front().request.letterboxed;
  batch->choice.with_masks = requests.front().request.with_masks;
  batch->done = std::move(done);
  batch->outcomes.resize(requests.size());
  batch->unanswered = requests.size();
  for (size_t i = 0; i < requests.size(); ++i) {
    pipeline.Detect(std::move(requests[i]), call, [batch, i](Outcome outcome) {
      batch->outcomes[i] = std::move(outcome);
      const size_t unanswered = --batch->unanswered;
      if (unanswered == 0) batch->done(batch->Conclude());
    });
  }
}

}  // namespace boxserve::inference
