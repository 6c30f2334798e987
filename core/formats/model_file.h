#pragma once

#include <filesystem>
#include <string>

#include "core/base/error.h"
#include "core/base/text.h"

// What the readers of every format share.
namespace boxserve {

// The text follows the file's name: "is empty."
template <typename... Args>
[[noreturn]] void RefuseFile(const std::filesystem::path& file, fmt::format_string<Args...> format,
                             Args&&... args) {
  throw Error(Code::kFailedPrecondition, "{} {}", Quoted(file.filename().native()),
              fmt::format(format, std::forward<Args>(args)...));
}

// Refuses a file that cannot be opened, or holds what a failed download leaves.
std::string FirstBytes(const std::filesystem::path& file);

}  // namespace boxserve
