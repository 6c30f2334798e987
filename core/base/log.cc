#include "core/base/log.h"

#include <spdlog/logger.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <array>
#include <atomic>
#include <memory>
#include <nlohmann/json.hpp>

#include "core/base/text.h"

namespace boxserve::log {
namespace {

constexpr const char* kTextPattern = "%Y-%m-%dT%H:%M:%S.%eZ %^%-7l%$ %v";
constexpr const char* kJsonPattern = R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v})";

std::atomic<Format> current_format = Format::kText;

spdlog::logger& Logger() {
  // Never destroyed, so that threads may log while the process exits.
  static spdlog::logger* const logger = [] {
    auto* made = new spdlog::logger("", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    made->set_pattern(kTextPattern, spdlog::pattern_time_type::utc);
    return made;
  }();
  return *logger;
}

spdlog::level::level_enum ToSpdlog(Level level) {
  static constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info,
                                         spdlog::level::warn, spdlog::level::err,
                                         spdlog::level::off};
  return kLevels.at(static_cast<size_t>(level));
}

std::string JsonString(std::string_view text) { return nlohmann::json(ValidUtf8(text)).dump(); }

// Quoted where it could otherwise pass for further fields.
std::string TextValue(std::string_view text) {
  const bool plain = !text.empty() && text.find_first_of(" \"=") == std::string_view::npos;
  return plain ? Printable(text) : JsonString(text);
}

}  // namespace

void Configure(Level level, Format format) {
  current_format = format;
  Logger().set_level(ToSpdlog(level));
  Logger().set_pattern(format == Format::kJson ? kJsonPattern : kTextPattern,
                       spdlog::pattern_time_type::utc);
}

bool Enabled(Level level) { return Logger().should_log(ToSpdlog(level)); }

void Write(Level level, std::string_view message, std::initializer_list<Field> fields) {
  if (!Enabled(level)) return;
  const bool json = current_format == Format::kJson;
  std::string line = json ? "\"message\":" + JsonString(message) : Printable(message);
  for (const auto& [key, value] : fields) {
    line += json ? fmt::format(",\"{}\":{}", key, JsonString(value))
                 : fmt::format(" {}={}", key, TextValue(value));
  }
  Logger().log(ToSpdlog(level), std::string_view(line));
}

}  // namespace boxserve::log
