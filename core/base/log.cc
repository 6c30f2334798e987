#include "core/base/log.h"

#include <fmt/chrono.h>
#include <fmt/color.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "core/base/log_sink.h"
#include "core/base/text.h"

namespace boxserve::log {
namespace {

struct LevelStyle {
  const char* name;
  fmt::terminal_color color;
};

constexpr std::array<LevelStyle, 4> kLevelStyles = {{{"debug", fmt::terminal_color::cyan},
                                                     {"info", fmt::terminal_color::green},
                                                     {"warning", fmt::terminal_color::yellow},
                                                     {"error", fmt::terminal_color::red}}};

// NOLINTNEXTLINE(performance-unnecessary-value-param): other sinks keep the line.
void WriteToStandardError(std::string line) { std::fputs(line.c_str(), stderr); }

std::atomic<Level> current_level = Level::kInfo;
std::atomic<Format> current_format = Format::kText;
std::atomic<Sink> current_sink = WriteToStandardError;

std::string Timestamp() {
  const auto now = std::chrono::floor<std::chrono::milliseconds>(std::chrono::system_clock::now());
  return fmt::format("{:%FT%T}Z", now);
}

// Quoted where it could pass for further fields, or holds a character that does not print, such as
// a line separator or a bidirectional override.
std::string TextValue(std::string_view text) {
  std::string quoted = fmt::format("{:?}", text);
  const bool nothing_escaped = quoted.size() == text.size() + 2;
  const bool one_word = !text.empty() && text.find_first_of(" =") == std::string_view::npos;
  return nothing_escaped && one_word ? std::string(text) : quoted;
}

std::string TextLine(const LevelStyle& level, std::string_view message,
                     std::initializer_list<Field> fields) {
  static const bool on_terminal = isatty(STDERR_FILENO) == 1;
  const fmt::text_style style = on_terminal ? fmt::fg(level.color) : fmt::text_style();
  std::string line =
      fmt::format("{} {:7} {}", Timestamp(), fmt::styled(level.name, style), Printable(message));
  for (const auto& [key, value] : fields) line += fmt::format(" {}={}", key, TextValue(value));
  return line;
}

// All in ASCII, so that no character can break or reorder the line in a viewer.
std::string JsonLine(const LevelStyle& level, std::string_view message,
                     std::initializer_list<Field> fields) {
  nlohmann::ordered_json event = {
      {"time", Timestamp()}, {"level", level.name}, {"message", message}};
  for (const auto& [key, value] : fields) event[std::string(key)] = value;
  return event.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/true,
                    nlohmann::json::error_handler_t::replace);
}

}  // namespace

void Configure(Level level, Format format) {
  current_level = level;
  current_format = format;
}

void SetSink(Sink sink) { current_sink = sink; }

bool Enabled(Level level) { return level != Level::kOff && level >= current_level; }

void Write(Level level, std::string_view message, std::initializer_list<Field> fields) {
  if (!Enabled(level)) return;
  const LevelStyle& style = kLevelStyles.at(static_cast<size_t>(level));
  const auto format_line = current_format == Format::kJson ? JsonLine : TextLine;
  current_sink.load()(format_line(style, message, fields) + '\n');
}

}  // namespace boxserve::log
