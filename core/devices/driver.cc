#include "core/devices/driver.h"

namespace boxserve {
namespace {

bool Exists(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

}  // namespace

bool UsesWindowsDriver(const std::filesystem::path& root) { return Exists(root / "dev/dxg"); }

bool HasNvidiaDriver(const std::filesystem::path& root) {
  // /dev/dxg alone may be any maker's GPU.
  return Exists(root / "dev/nvidiactl") || Exists(root / "proc/driver/nvidia/version") ||
         (UsesWindowsDriver(root) && Exists(root / "usr/lib/wsl/lib/libcuda.so.1"));
}

}  // namespace boxserve
