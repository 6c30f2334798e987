#include "core/serving/predictor.h"

#include <ATen/Parallel.h>
#include <c10/core/InferenceMode.h>
#include <dlfcn.h>

#include <algorithm>

#include "core/api/params.h"
#include "core/families/tensors.h"
#include "core/network/graph_rewrites.h"
#include "core/network/score_floor.h"

namespace boxserve {
namespace {

std::unique_lock<std::mutex> Hold(std::mutex* mutex) {
  return mutex != nullptr ? std::unique_lock(*mutex) : std::unique_lock<std::mutex>();
}

// Which OpenMP runtime and BLAS there are depends on how LibTorch was built.
void CallIfLoaded(const char* function, int argument) {
  if (void* address = dlsym(RTLD_DEFAULT, function)) {
    reinterpret_cast<void (*)(int)>(address)(argument);
  }
}

}  // namespace

std::vector<Found> Predictor::Run(Inputs inputs, StageTimes& times) const {
  const c10::InferenceMode no_gradients;
  const auto started = Clock::now();
  std::vector<c10::IValue> arguments = family->Feed(inputs, destination);
  times.preprocess = Clock::now() - started;

  const auto lock = Hold(compute);
  const auto min_score = [](const Input* input) { return input->params.min_score; };
  const fusion::ScoreFloor floor(min_score(std::ranges::min(inputs, {}, min_score)));
  const auto fed = Clock::now();
  const c10::IValue output = network->Forward(std::move(arguments));
  // A GPU is not waited for here, so there the network's last kernels count as postprocessing.
  const auto ran = Clock::now();
  std::vector<Detections> detections = family->Read(output, inputs);
  times.inference = ran - fed;
  times.postprocess = Clock::now() - ran;
  std::vector<Found> found;
  for (Detections& each : detections) found.push_back({std::move(each)});
  return found;
}

std::vector<Evidence> Predictor::Examine(Inputs inputs) const {
  const c10::InferenceMode no_gradients;
  const auto lock = Hold(compute);
  std::vector<at::Tensor> marked;
  std::optional<Observation> observation;
  if (inputs.size() == 1) observation.emplace(marked);
  const c10::IValue output = network->Forward(family->Feed(inputs, destination));

  std::vector<Evidence> evidence;
  evidence.reserve(inputs.size());
  for (int i = 0; i < std::ssize(inputs); ++i) evidence.push_back(family->Examine(output, i));
  for (const at::Tensor& tensor : marked) evidence[0].dense.push_back(Values(tensor));
  family->Read(output, inputs);
  return evidence;
}

Input Predictor::Probe(unsigned seed) const {
  Input input = family->Prepare(ProbePicture(seed));
  input.params = ResolveParams({}, family->spec);
  return input;
}

Evidence Predictor::ExamineProbe() const {
  Input probe = Probe(0);
  return std::move(Examine(std::array{&probe}).front());
}

// Not at::set_num_threads, which is for the whole process and rebuilds its pools.
void UseCores(int cores) {
  thread_local int current = 0;
  if (current == 0) {
    at::internal::lazy_init_num_threads();  // Or it would undo this at the thread's first operator.
    CallIfLoaded("MKL_Set_Dynamic", 0);
    // Idle workers spin for 200 ms by default, on cores that other requests are waiting for.
    CallIfLoaded("kmp_set_blocktime", 1);
  }
  if (std::exchange(current, cores) == cores) return;
  CallIfLoaded("omp_set_num_threads", cores);
  CallIfLoaded("MKL_Set_Num_Threads_Local", cores);
}

}  // namespace boxserve
