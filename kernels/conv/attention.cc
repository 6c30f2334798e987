#include "kernels/conv/attention.h"

#include <algorithm>

#include "kernels/conv/simd.h"

namespace boxserve::conv {

void Attend(const AttentionShape& shape, std::span<const AttentionHead> heads,
            kernels::Threads& threads) {
  if (heads.empty()) return;
  // Each task packs its head's keys and values, so a head is shared only among idle threads.
  const int64_t parts =
      std::min<int64_t>(CeilDiv(threads.thread_count(), std::ssize(heads)), shape.queries);
  const Simd& simd = CurrentSimd();
  threads.ForEachTask(std::ssize(heads) * parts, [&](int64_t task) {
    const auto query = [&](int64_t part) { return static_cast<int>(shape.queries * part / parts); };
    simd.attend(shape, heads[task / parts], query(task % parts), query(task % parts + 1));
  });
}

}  // namespace boxserve::conv
