#pragma once

#include <filesystem>
#include <stop_token>
#include <string>

namespace boxserve {

// The file's SHA-256 in hexadecimal. Throws Error if it cannot be read, or on `stop`.
std::string FileDigest(const std::filesystem::path& file, const std::stop_token& stop);

}  // namespace boxserve
