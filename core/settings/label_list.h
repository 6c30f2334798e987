#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace boxserve {

inline constexpr int kHighestClassId = 1'000'000;

// Collects labels that come with their class ids, in any order.
class LabelList {
 public:
  // Throws FAILED_PRECONDITION if the id is out of range, or already has another name.
  void Add(int id, const std::string& name, int line);

  // By class id. One that was left out is called by its number.
  std::vector<std::string> Names() const;

 private:
  struct Label {
    std::string name;
    int line;
  };
  std::map<int, Label> labels_;
};

// Trim, of the no-break spaces too that come with text copied from a page or a spreadsheet.
std::string_view TrimLabel(std::string_view text);

// A name without the quotes of a word processor around it, which no parser takes for quotes.
std::string_view WithoutCurlyQuotes(std::string_view name);

}  // namespace boxserve
