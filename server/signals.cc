#include "server/signals.h"

#include <cstring>
#include <initializer_list>

namespace boxserve {
namespace {

void BlockSignalsIfServing(int argc, char** argv, char** /*environment*/) {
  if (argc > 1 && std::strcmp(argv[1], "serve") == 0) BlockServerSignals();
}

// LibTorch's libraries take half a second to initialise before main, and meanwhile a SIGHUP would
// kill the process. The loader runs what is in this section before any library's initialisers.
[[gnu::used, gnu::section(".preinit_array")]] constexpr auto* kBeforeLibraries =
    BlockSignalsIfServing;

}  // namespace

sigset_t BlockServerSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

void LetSigintKill() {
  std::signal(SIGINT, SIG_DFL);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
}

}  // namespace boxserve
