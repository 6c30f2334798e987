#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/base/error.h"
#include "core/base/text.h"
#include "server/address.h"
#include "server/cli/flags.h"
#include "server/units.h"

// The kinds of value that a flag can have. Each binds to a setting, whose present value is shown as
// the default, and which must outlive it.
namespace boxserve::cli {

Value Present(bool& setting);  // A flag that takes no value.
Value Switch(bool& setting);   // One that may: on or off.
Value Text(std::string& setting, const char* type);
Value Path(std::filesystem::path& setting, const char* type);
Value Paths(std::vector<std::filesystem::path>& setting, const char* type);
Value CommaList(std::vector<std::string>& setting, const char* type);
Value Integer(int& setting, int least, int most);
Value Bytes(int64_t& setting, int64_t least, int64_t most = INT64_MAX);
Value Pixels(int64_t& setting);
Value HostAndPort(Address& setting);
Value HostAndPortOrOff(std::optional<Address>& setting);

template <typename Unit>
Value Duration(Unit& setting) {
  return {"DURATION", FormatDuration(setting), [&setting](const std::string& text) {
            setting = std::chrono::ceil<Unit>(ParseDuration(text));
          }};
}

template <typename T>
Value Choice(T& setting, std::vector<std::pair<std::string, T>> choices) {
  Value value;
  for (const auto& [name, choice] : choices) {
    value.type += (value.type.empty() ? "" : "|") + name;
    if (choice == setting) value.initial = name;
  }
  value.set = [&setting, choices = std::move(choices), type = value.type](const std::string& text) {
    for (const auto& [name, choice] : choices) {
      if (name != text) continue;
      setting = choice;
      return;
    }
    throw Error(Code::kInvalidArgument, "expected {}, but got {}.", type, Quoted(text));
  };
  return value;
}

}  // namespace boxserve::cli
