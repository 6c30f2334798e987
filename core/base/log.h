#pragma once

#include <fmt/format.h>

#include <initializer_list>
#include <string_view>
#include <utility>

// One line to standard error for each call, whatever the text holds. Safe from any thread.
namespace boxserve::log {

enum class Level { kDebug, kInfo, kWarning, kError, kOff };
enum class Format { kText, kJson };

// A value that log processors can filter on: `key=value` in text, a member in JSON.
struct Field {
  std::string_view key;
  std::string_view value;
};

void Configure(Level level, Format format);
bool Enabled(Level level);
void Write(Level level, std::string_view message, std::initializer_list<Field> fields = {});

template <typename... Args>
void Debug(fmt::format_string<Args...> format, Args&&... args) {
  Write(Level::kDebug, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void Info(fmt::format_string<Args...> format, Args&&... args) {
  Write(Level::kInfo, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void Warning(fmt::format_string<Args...> format, Args&&... args) {
  Write(Level::kWarning, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace boxserve::log
