#pragma once

#include <utility>

namespace boxserve::fusion {

// While one lives, a fused YOLO head that this thread runs may leave out the anchors that have no
// score above `floor`, and pads with anchors that score zero. The rest keep their order and values.
class ScoreFloor {
 public:
  explicit ScoreFloor(float floor) : outer_(std::exchange(current_, floor)) {}
  ~ScoreFloor() { current_ = outer_; }
  ScoreFloor(const ScoreFloor&) = delete;
  ScoreFloor& operator=(const ScoreFloor&) = delete;

  // Zero keeps every anchor.
  static float Current() { return current_; }

 private:
  static inline thread_local float current_ = 0;
  float outer_;
};

}  // namespace boxserve::fusion
