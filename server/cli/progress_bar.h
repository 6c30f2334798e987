#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <string>

namespace boxserve::cli {

// One line at the foot of a terminal. It shows nothing elsewhere, or for a single step.
class ProgressBar {
 public:
  explicit ProgressBar(size_t total, std::string title = "")
      : total_(total),
        title_(std::move(title)),
        visible_(total > 1 && isatty(STDERR_FILENO) == 1) {}
  ~ProgressBar() { Hide(); }

  void Show(size_t done) const {
    if (!visible_) return;
    constexpr size_t kWidth = 30;
    const double seconds = std::chrono::duration<double>(Clock::now() - started_).count();
    const std::string left =
        done == 0 ? "" : fmt::format(", {:.0f} s left", seconds / done * (total_ - done));
    fmt::print(stderr, "\r\x1b[K[{:-<{}}] {}{}/{}{}", std::string(kWidth * done / total_, '#'),
               kWidth, title_, done, total_, left);
  }

  void Hide() const {
    if (visible_) std::fputs("\r\x1b[K", stderr);
  }

 private:
  using Clock = std::chrono::steady_clock;

  size_t total_;
  std::string title_;
  bool visible_;
  Clock::time_point started_ = Clock::now();
};

}  // namespace boxserve::cli
