#include "core/devices/accelerator.h"
#include "core/devices/driver.h"

namespace boxserve {

AcceleratorScan FindAccelerators() {
  // Not `gpu_unusable`, even beside a driver: whoever chose this build asked for the CPU.
  return {.why_none = HasNvidiaDriver()
                          ? "this is the CPU build of boxserve, although the machine has an "
                            "NVIDIA driver; the CUDA build is made from boxserve's source, with "
                            "BOXSERVE_FLAVOR=cuda"
                          : "this is the CPU build of boxserve"};
}

}  // namespace boxserve
