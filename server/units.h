#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

// Numbers as people type them. Each parser throws INVALID_ARGUMENT with what it expected.
namespace boxserve {

int ParseInteger(std::string_view text, int least, int most);
double ParseFinite(std::string_view text);
bool ParseSwitch(std::string_view text);  // "on", "true" or "1", and their opposites.

// Adds "person:0.5,car:0.3" to `scores`. A label may have commas and colons of its own.
void ParseLabelScores(std::string_view text, std::map<std::string, float>& scores);
void ParseIntegers(std::string_view text, std::vector<int>& integers);  // Adds "0,2,7".

int64_t ParseBytes(std::string_view text);                       // "64MiB", "2GB", "1000".
int64_t ParsePixels(std::string_view text);                      // "120MP", "640000".
std::chrono::microseconds ParseDuration(std::string_view text);  // "2ms", "1.5s", "5m", "0".

// In the largest unit that divides the value, so that it parses back exactly.
std::string FormatBytes(int64_t bytes);
std::string FormatPixels(int64_t pixels);
std::string FormatDuration(std::chrono::microseconds duration);

}  // namespace boxserve
