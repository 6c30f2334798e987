#pragma once

#include <filesystem>
#include <stop_token>
#include <string>
#include <vector>

namespace boxserve {

// The SHA-256, in hexadecimal, of a model's file followed by any that hold its weights. Throws
// Error if one cannot be read, or on `stop`.
std::string ModelDigest(const std::filesystem::path& model,
                        const std::vector<std::filesystem::path>& weights,
                        const std::stop_token& stop);

}  // namespace boxserve
