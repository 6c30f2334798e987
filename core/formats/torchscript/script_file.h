#pragma once

#include "core/formats/source.h"

namespace boxserve {

// As OpenSource, for a TorchScript archive.
std::unique_ptr<Source> OpenScriptFile(const std::filesystem::path& file, std::stop_token stop);

}  // namespace boxserve
