#pragma once

#include <filesystem>
#include <string>

namespace boxserve {

// A small text file as UTF-8 with "\n" line ends, however an editor saved it: with or without a
// byte order mark, as UTF-8 or UTF-16, with any line ends. Throws FAILED_PRECONDITION.
std::string ReadTextFile(const std::filesystem::path& file);

}  // namespace boxserve
