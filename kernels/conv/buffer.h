#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <new>

namespace boxserve::conv {

// Uninitialised floats that start on a cache line.
class Buffer {
 public:
  static constexpr int64_t kLineFloats = 16;

  // Loses the contents if it has to grow.
  float* Reserve(int64_t floats) {
    if (floats > size_) {
      *this = {};
      data_.reset(static_cast<float*>(::operator new(floats * sizeof(float), kAlignment)));
      size_ = floats;
    }
    return data();
  }

  float* Zeroed(int64_t floats) {
    std::fill_n(Reserve(floats), floats, 0.0F);
    return data();
  }

  float* data() const { return data_.get(); }
  int64_t size() const { return size_; }

 private:
  static constexpr std::align_val_t kAlignment{kLineFloats * sizeof(float)};
  struct Free {
    void operator()(float* data) const { ::operator delete(data, kAlignment); }
  };

  std::unique_ptr<float, Free> data_;
  int64_t size_ = 0;
};

}  // namespace boxserve::conv
