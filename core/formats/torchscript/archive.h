#pragma once

#include <filesystem>
#include <set>
#include <string>

// Looks into a model file without running or unpickling any of it.
namespace boxserve {

// Throws FAILED_PRECONDITION, saying that the file is damaged, or what it is instead and how to get
// TorchScript from it.
void RequireIntactTorchScript(const std::filesystem::path& file);

// The operators outside LibTorch's own namespaces that the file's code calls, as "space::name".
std::set<std::string> CustomOperatorsIn(const std::filesystem::path& file);

}  // namespace boxserve
