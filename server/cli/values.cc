#include "server/cli/values.h"

#include <fmt/ranges.h>

#include "core/base/strings.h"

namespace boxserve::cli {
namespace {

// Most likely a shell variable that was never set, and for --token-file a dangerous one to ignore.
std::string NotEmpty(const std::string& text) {
  if (text.empty()) throw Error(Code::kInvalidArgument, "the value is empty.");
  return text;
}

}  // namespace

Value Present(bool& setting) {
  return {.set = [&setting](const std::string& text) { setting = ParseSwitch(text); },
          .count = Value::Count::kNone};
}

Value Switch(bool& setting) { return {"on|off", setting ? "on" : "off", Present(setting).set}; }

Value Text(std::string& setting, const char* type) {
  return {type, setting, [&setting](const std::string& text) { setting = text; }};
}

Value Path(std::filesystem::path& setting, const char* type) {
  return {type, setting, [&setting](const std::string& text) { setting = NotEmpty(text); }};
}

Value Paths(std::vector<std::filesystem::path>& setting, const char* type) {
  return {type, "", [&setting](const std::string& text) { setting.emplace_back(NotEmpty(text)); },
          Value::Count::kMany};
}

Value CommaList(std::vector<std::string>& setting, const char* type) {
  auto set = [&setting, is_default = true](const std::string& text) mutable {
    if (std::exchange(is_default, false)) setting.clear();
    for (const std::string_view item : Split(text, ',')) {
      setting.push_back(NotEmpty(std::string(item)));
    }
  };
  return {type, fmt::format("{}", fmt::join(setting, ",")), set, Value::Count::kMany};
}

Value Integer(int& setting, int least, int most) {
  return {"N", std::to_string(setting), [&setting, least, most](const std::string& text) {
            setting = ParseInteger(text, least, most);
          }};
}

Value Bytes(int64_t& setting, int64_t least, int64_t most) {
  return {"SIZE", FormatBytes(setting), [&setting, least, most](const std::string& text) {
            setting = ParseBytes(text);
            if (setting >= least && setting <= most) return;
            throw Error(Code::kInvalidArgument, "expected at {} {}, but got {}.",
                        setting < least ? "least" : "most",
                        FormatBytes(setting < least ? least : most), Quoted(text));
          }};
}

Value Pixels(int64_t& setting) {
  return {"PIXELS", FormatPixels(setting), [&setting](const std::string& text) {
            setting = ParsePixels(text);
            if (setting < 1) throw Error(Code::kInvalidArgument, "expected at least one pixel.");
          }};
}

Value HostAndPort(Address& setting) {
  return {"HOST:PORT", setting.ToString(),
          [&setting](const std::string& text) { setting = ParseAddress(text); }};
}

Value HostAndPortOrOff(std::optional<Address>& setting) {
  return {"HOST:PORT|off", setting ? setting->ToString() : "off",
          [&setting](const std::string& text) {
            setting = text == "off" ? std::nullopt : std::optional(ParseAddress(text));
          }};
}

}  // namespace boxserve::cli
