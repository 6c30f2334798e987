#pragma once

#include "server/inference/names.h"

namespace boxserve::inference {

pb::ServerMetadataResponse DescribeServer();

// Throws NOT_FOUND.
bool IsModelReady(const Engine& engine, std::string_view name, std::string_view version);

// Both inputs, of which a request sends one, and every output.
pb::ModelMetadataResponse MetadataOf(const ModelInfo& model);

// Ultralytics' client sends every input that this lists, and asks for every output, so it has only
// those of an Ultralytics export.
pb::ModelConfigResponse ConfigOf(const ModelInfo& model);

}  // namespace boxserve::inference
