#pragma once

#include <span>
#include <string>
#include <string_view>

namespace boxserve {

// Replaces bytes that are not UTF-8, which protobuf and JSON refuse to carry.
std::string ValidUtf8(std::string_view text);

// Valid UTF-8 with control characters escaped, so that it stays on one line of a log or terminal.
std::string Printable(std::string_view text);

// A user's text as it goes into a message: printable, in quotes, and cut short if it is long.
std::string Quoted(std::string_view text);

// "Did you mean 'x'? " with the nearest of `known`, or nothing if none is close to `typed`.
std::string DidYouMean(std::string_view typed, std::span<const std::string> known);

// The one of `known` that is the fewest edits from `typed`. `known` must not be empty.
const std::string& Nearest(std::string_view typed, std::span<const std::string> known);

// The first few of `names`, quoted, and how many more there are.
std::string ListSome(std::span<const std::string> names);

}  // namespace boxserve
