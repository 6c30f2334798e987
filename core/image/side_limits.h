#pragma once

namespace boxserve {

// Of an image in a request, in pixels. It bounds whatever is allocated for a row.
inline constexpr int kLongestImageSide = 1'000'000;

// Of a network's input, as a model's YAML or metadata may state it.
inline constexpr int kLongestInputSide = 16'384;

}  // namespace boxserve
