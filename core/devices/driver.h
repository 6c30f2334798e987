#pragma once

#include <filesystem>

// What the file system says about NVIDIA's driver. `root` is where /dev and /proc are mounted.
namespace boxserve {

// Under WSL2 the driver is Windows' own, and is reached through /dev/dxg.
bool UsesWindowsDriver(const std::filesystem::path& root = "/");

bool HasNvidiaDriver(const std::filesystem::path& root = "/");

}  // namespace boxserve
