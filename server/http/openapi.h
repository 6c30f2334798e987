#pragma once

#include <span>
#include <string>

#include "server/page/files.h"

namespace boxserve::http {

// openapi.json, completed with a schema for each message of the proto, so that none can drift.
const std::string& OpenApiDescription();

// openapi.json, and the proto's descriptors with their comments. embed.cmake writes the definition.
std::span<const page::File> OpenApiFiles();

}  // namespace boxserve::http
