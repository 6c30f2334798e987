#include "core/serving/predictor.h"

#include <c10/core/InferenceMode.h>

#include <algorithm>

#include "core/families/tensors.h"

namespace boxserve {

std::vector<c10::IValue> Predictor::Feed(Inputs inputs, int padded_size, const RunContext& context,
                                         StageTimes& times) const {
  const c10::InferenceMode no_gradients;
  const auto started = Clock::now();
  std::vector<c10::IValue> arguments = family->Feed(
      inputs,
      {accelerator, channels_last, context.placement, std::max(padded_size, family->least_batch)});
  times.preprocess = Clock::now() - started;
  return arguments;
}

std::vector<Reading> Predictor::Compute(std::vector<c10::IValue> arguments, Inputs inputs,
                                        RunContext context, StageTimes& times) const {
  const c10::InferenceMode no_gradients;
  const auto min_score = [](const Input* input) { return input->params.min_score; };
  context.score_floor = min_score(std::ranges::min(inputs, {}, min_score));

  const auto started = Clock::now();
  const auto stopwatch = accelerator != nullptr ? accelerator->StartStopwatch() : nullptr;
  const c10::IValue output = network->Forward(std::move(arguments), context);
  if (stopwatch) stopwatch->Stop();
  const auto launched = Clock::now();
  std::vector<Reading> readings = family->Read(output, inputs, context.placement);

  times.inference = stopwatch ? stopwatch->Elapsed() : launched - started;
  times.postprocess = std::max(Clock::now() - started - times.inference, Clock::duration());
  return readings;
}

std::vector<Found> Predictor::Finish(std::vector<Reading> readings, StageTimes& times) {
  const c10::InferenceMode no_gradients;
  const auto started = Clock::now();
  std::vector<Found> found;
  found.reserve(readings.size());
  for (Reading& reading : readings) {
    if (reading.add_masks) reading.add_masks(reading.found.detections);
    found.push_back(std::move(reading.found));
  }
  times.postprocess += Clock::now() - started;
  return found;
}

std::vector<Found> Predictor::Run(Inputs inputs, const RunContext& context,
                                  StageTimes& times) const {
  auto arguments = Feed(inputs, static_cast<int>(inputs.size()), context, times);
  return Finish(Compute(std::move(arguments), inputs, context, times), times);
}

std::vector<Sample> Predictor::Samples(Inputs inputs, RunContext context) const {
  const c10::InferenceMode no_gradients;
  const int count = static_cast<int>(inputs.size());
  std::vector<at::Tensor> taps;
  context.taps = &taps;
  StageTimes untimed;
  const c10::IValue output = network->Forward(Feed(inputs, count, context, untimed), context);
  family->Read(output, inputs, context.placement);

  std::vector<Sample> samples;
  for (int i = 0; i < count; ++i) {
    Sample& sample = samples.emplace_back(family->SampleOf(output, i));
    for (const at::Tensor& tap : taps) {
      const bool has_row_for_each = tap.size(0) == std::max(count, family->least_batch);
      if (has_row_for_each) sample.taps.push_back(Values(tap[i]));
    }
  }
  return samples;
}

Sample Predictor::SampleOf(Input input, const RunContext& context) const {
  return std::move(Samples(std::array{&input}, context).front());
}

Input Predictor::Probe(unsigned seed, Size size) const {
  const DetectParams params = ResolveParams({}, family->spec);
  Input input = family->Prepare(ProbeImageOf(seed, size), params);
  input.params = params;
  return input;
}

std::vector<Input*> Alternating(std::array<Input, 2>& probes, int count) {
  std::vector<Input*> batch(count);
  for (int i = 0; i < count; ++i) batch[i] = &probes.at(i % 2);
  return batch;
}

}  // namespace boxserve
