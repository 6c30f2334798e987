// Vectors across channels, in and out of maps that hold floats or bytes.
#if defined(BOXSERVE_KERNELS_CONV_BYTES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BOXSERVE_KERNELS_CONV_BYTES_INL_H
#undef BOXSERVE_KERNELS_CONV_BYTES_INL_H
#else
#define BOXSERVE_KERNELS_CONV_BYTES_INL_H
#endif

#include <hwy/highway.h>

#include "kernels/conv/simd.h"

HWY_BEFORE_NAMESPACE();
namespace boxserve::conv::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kTag;
inline constexpr hn::ScalableTag<int32_t> kInts;
inline constexpr hn::Rebind<uint8_t, hn::ScalableTag<float>> kByteForEachLane;
inline constexpr int kLanes = hn::MaxLanes(kTag);
using Vector = hn::Vec<hn::ScalableTag<float>>;
using IntVector = hn::Vec<hn::ScalableTag<int32_t>>;
using ByteVector = hn::Vec<hn::Rebind<uint8_t, hn::ScalableTag<float>>>;

HWY_INLINE Vector All(double value) { return hn::Set(kTag, static_cast<float>(value)); }

struct WholeVector {
  HWY_INLINE Vector Load(const float* from) const { return hn::LoadU(kTag, from); }
  HWY_INLINE void Store(Vector v, float* to) const { hn::StoreU(v, kTag, to); }
  HWY_INLINE ByteVector Load(const uint8_t* from) const {
    return hn::LoadU(kByteForEachLane, from);
  }
  HWY_INLINE void Store(ByteVector v, uint8_t* to) const { hn::StoreU(v, kByteForEachLane, to); }
};

struct PartVector {
  size_t count;
  HWY_INLINE Vector Load(const float* from) const { return hn::LoadN(kTag, from, count); }
  HWY_INLINE void Store(Vector v, float* to) const { hn::StoreN(v, kTag, to, count); }
  HWY_INLINE ByteVector Load(const uint8_t* from) const {
    return hn::LoadN(kByteForEachLane, from, count);
  }
  HWY_INLINE void Store(ByteVector v, uint8_t* to) const {
    hn::StoreN(v, kByteForEachLane, to, count);
  }
};

// Calls `body(first channel, access)`, where `access` loads and stores nothing past the last
// channel.
template <typename Body>
HWY_INLINE void ForVectors(int channels, const Body& body) {
  int c = 0;
  for (; c + kLanes <= channels; c += kLanes) body(c, WholeVector{});
  if (c < channels) body(c, PartVector{static_cast<size_t>(channels - c)});
}

template <typename T>
HWY_INLINE void CopyChannels(const T* from, int count, T* to) {
  ForVectors(count,
             [&](int c, auto access) HWY_ATTR { access.Store(access.Load(from + c), to + c); });
}

// One vector's worth of a Quantisation.
struct LaneScales {
  template <typename Access>
  HWY_INLINE static LaneScales Of(const Quantisation& scales, int channel, Access access) {
    return {access.Load(scales.scale + channel), access.Load(scales.inverse_scale + channel),
            access.Load(scales.zero + channel)};
  }

  HWY_INLINE ByteVector ToBytes(Vector values) const {
    const Vector steps = hn::MulAdd(values, inverse_scale, zero);
#if HWY_TARGET <= HWY_AVX3
    // What is too large converts to all ones, and so saturates too.
    return {_mm512_cvtusepi32_epi8(_mm512_cvtps_epu32(hn::Max(steps, All(0)).raw))};
#else
    return hn::DemoteTo(kByteForEachLane, hn::NearestInt(steps));
#endif
  }

  HWY_INLINE Vector ToFloats(ByteVector bytes) const {
    return (hn::ConvertTo(kTag, hn::PromoteTo(kInts, bytes)) - zero) * scale;
  }

  Vector scale, inverse_scale, zero;
};

// A pixel as floats: where it is, or in `spare` if the map holds bytes.
HWY_INLINE const float* FloatsOf(const FeatureMap& map, int64_t pixel, float* spare) {
  if (map.bytes == nullptr) return map.Pixel(pixel);
  ForVectors(map.channels, [&](int c, auto access) HWY_ATTR {
    const LaneScales scales = LaneScales::Of(map.quantisation, c, access);
    access.Store(scales.ToFloats(access.Load(map.Bytes(pixel) + c)), spare + c);
  });
  return spare;
}

}  // namespace boxserve::conv::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
