#include "core/serving/cpu_threads.h"

#include <ATen/Parallel.h>
#include <dlfcn.h>

namespace boxserve {
namespace {

// Which OpenMP runtime and BLAS there are depends on how LibTorch was built.
void CallIfLoaded(const char* function, int argument) {
  if (void* address = dlsym(RTLD_DEFAULT, function)) {
    reinterpret_cast<void (*)(int)>(address)(argument);
  }
}

}  // namespace

// Not at::set_num_threads, which is for the whole process and rebuilds its pools.
void UseCores(int cores) {
  thread_local int current = 0;
  if (current == cores) return;
  if (current == 0) {
    at::internal::lazy_init_num_threads();  // Or it would undo this at the thread's first operator.
    CallIfLoaded("MKL_Set_Dynamic", 0);
    // Idle workers spin for 200 ms by default, on cores that other requests are waiting for.
    CallIfLoaded("kmp_set_blocktime", 1);
  }
  current = cores;
  CallIfLoaded("omp_set_num_threads", cores);
  CallIfLoaded("MKL_Set_Num_Threads_Local", cores);
}

}  // namespace boxserve
