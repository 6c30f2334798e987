#pragma once

#include <algorithm>
#include <cmath>

#include "core/api/detection.h"

namespace boxserve {

// A box as the filter sees it. Logarithms make a change of size count the same at any size.
struct Placement {
  explicit Placement(const Box& box)
      : x((box.x1 + box.x2) / 2),
        y((box.y1 + box.y2) / 2),
        log_width(std::log(std::max(box.x2 - box.x1, 1.0F))),
        log_height(std::log(std::max(box.y2 - box.y1, 1.0F))) {}

  float x, y, log_width, log_height;
};

// A Kalman filter for one box: its centre moves at a steady velocity, and its size drifts. Time is
// in seconds, so one long step is the same as the short ones that it stands for.
class BoxFilter {
 public:
  explicit BoxFilter(const Placement& first)
      : x_{.value = first.x},
        y_{.value = first.y},
        log_width_{.value = first.log_width, .variance = Square(kSizeError)},
        log_height_{.value = first.log_height, .variance = Square(kSizeError)} {
    UpdateSize();
    x_.variance = Square(kPositionError * width_);
    y_.variance = Square(kPositionError * height_);
    x_.rate_variance = y_.rate_variance = Square(kFirstSpeed) * width_ * height_;
  }

  void Predict(float seconds) {
    const float acceleration = Square(kAcceleration) * width_ * height_;
    x_.Predict(seconds, 0, acceleration);
    y_.Predict(seconds, 0, acceleration);
    log_width_.Predict(seconds, Square(kSizeDrift), 0);
    log_height_.Predict(seconds, Square(kSizeDrift), 0);
  }

  // For when the camera has moved, and not the object.
  void Move(float x, float y) {
    x_.value += x;
    y_.value += y;
  }

  // For when the frames have changed their size.
  void Scale(float across, float down) {
    x_.Scale(across);
    y_.Scale(down);
    log_width_.value += std::log(across);
    log_height_.value += std::log(down);
    UpdateSize();
  }

  void Correct(const Placement& seen) {
    x_.Correct(seen.x, Square(kPositionError * width_));
    y_.Correct(seen.y, Square(kPositionError * height_));
    log_width_.Correct(seen.log_width, Square(kSizeError));
    log_height_.Correct(seen.log_height, Square(kSizeError));
    UpdateSize();
  }

  // Squared Mahalanobis distances from the prediction.
  float PositionDistance(const Placement& seen) const {
    return Square(seen.x - x_.value) / VarianceAcross() +
           Square(seen.y - y_.value) / VarianceDown();
  }
  float SizeDistance(const Placement& seen) const {
    return (Square(seen.log_width - log_width_.value) +
            Square(seen.log_height - log_height_.value)) /
           (log_width_.variance + Square(kSizeError));
  }

  // The logarithm of how widely the prediction is spread: 0 if only by the detector's error.
  float Vagueness() const {
    return std::log(std::sqrt(VarianceAcross()) * std::sqrt(VarianceDown()) /
                    (Square(kPositionError) * width_ * height_));
  }

  Box box() const {
    return {x_.value - width_ / 2, y_.value - height_ / 2, x_.value + width_ / 2,
            y_.value + height_ / 2};
  }

 private:
  // Standard deviations, in sizes of the box. All but the errors are for one second.
  static constexpr float kPositionError = 0.11F;
  static constexpr float kSizeError = 0.15F;
  static constexpr float kSizeDrift = 0.3F;
  static constexpr float kFirstSpeed = 3;
  static constexpr float kAcceleration = 0.9F;

  static float Square(float value) { return value * value; }

  // The four quantities are independent, so each has a filter of its own, with no matrices.
  struct Estimate {
    void Predict(float seconds, float drift, float acceleration) {
      const float gained = acceleration * seconds;
      value += rate * seconds;
      variance += seconds * (drift + 2 * covariance + seconds * (rate_variance + gained / 3));
      covariance += seconds * (rate_variance + gained / 2);
      rate_variance += gained;
    }

    void Correct(float seen, float error_variance) {
      const float total = variance + error_variance;
      const float surprise = seen - value;
      value += variance / total * surprise;
      rate += covariance / total * surprise;
      rate_variance = std::max(0.0F, rate_variance - covariance / total * covariance);
      covariance *= error_variance / total;
      variance *= error_variance / total;
    }

    void Scale(float factor) {
      value *= factor;
      rate *= factor;
      variance *= Square(factor);
      covariance *= Square(factor);
      rate_variance *= Square(factor);
    }

    float value = 0, rate = 0;
    float variance = 0, covariance = 0, rate_variance = 0;
  };

  float VarianceAcross() const { return x_.variance + Square(kPositionError * width_); }
  float VarianceDown() const { return y_.variance + Square(kPositionError * height_); }

  void UpdateSize() {
    width_ = std::exp(log_width_.value);
    height_ = std::exp(log_height_.value);
  }

  Estimate x_, y_, log_width_, log_height_;
  float width_ = 1, height_ = 1;
};

}  // namespace boxserve
