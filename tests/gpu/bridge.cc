// Gives a Python process the server's operators, with the kernels of this build's GPU backend.
#include <cstdio>

#include "core/devices/accelerator.h"
#include "core/network/exported_operators.h"

// Returns how many GPUs there are. torchvision's own operators can be loaded as well.
extern "C" int RegisterKernels() {
  boxserve::RegisterOperators();
  const boxserve::AcceleratorScan scan = boxserve::FindAccelerators();
  if (scan.found.empty()) std::fprintf(stderr, "No GPU: %s\n", scan.why_none.c_str());
  return static_cast<int>(scan.found.size());
}
