#pragma once

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "server/translate.h"

// What `--json` prints.
namespace boxserve::cli {

using Json = nlohmann::ordered_json;

// The message as the HTTP API gives it, ready for further members.
inline Json JsonOf(const google::protobuf::Message& message) {
  return Json::parse(ToJson(message));
}

// On one line. Bytes that are not UTF-8, as a file's name may have, become U+FFFD.
inline void PrintJsonLine(const Json& value) {
  fmt::print("{}\n", value.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/false,
                                Json::error_handler_t::replace));
}

}  // namespace boxserve::cli
