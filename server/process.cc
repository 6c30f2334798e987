#include "server/process.h"

#include <malloc.h>
#include <sys/resource.h>

#include <cstdlib>

namespace boxserve {

void TuneProcess() {
  // A user's own settings for glibc take precedence.
  if (std::getenv("GLIBC_TUNABLES") == nullptr) {
    // An image is allocated on one thread and freed on another. With an arena for each thread,
    // every arena grows to the largest load that it ever saw.
    mallopt(M_ARENA_MAX, 1);
    // A network's activations stay on the heap: mapped afresh, every page of them would fault on
    // every request.
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 256 << 20);
  }

  // The usual soft limit of 1,024 is below the number of requests that may be in flight.
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
}

void ReleaseFreeMemory() { malloc_trim(0); }

}  // namespace boxserve
