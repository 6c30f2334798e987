#include "tests/support/simt/emulator.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "tests/support/simt/fiber.h"

namespace simt {
namespace {

constexpr unsigned kWarpSize = 32;
constexpr unsigned kMaxThreads = 1024;
constexpr size_t kMaxSharedBytes = size_t{48} << 10;

[[noreturn]] void Die(const char* why) {
  std::fprintf(stderr, "SIMT emulator, block %u: %s\n", current_place.block.x, why);
  std::abort();
}

class Machine {
 public:
  static Machine& Current() {
    thread_local Machine machine;
    return machine;
  }

  void SetOrder(uint32_t seed) {
    shuffled_ = seed != 0;
    random_.seed(seed);
  }

  void RunGrid(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
    kernel_ = &kernel;
    current_place.block_size.x = threads;
    while (fibers_.size() < threads) fibers_.emplace_back(Work);
    thread_order_ = Order(threads);
    for (const unsigned block : Order(blocks)) {
      current_place.block.x = block;
      RunBlock(threads);
    }
  }

  void* SharedMemory(const void* identity, size_t bytes) {
    if (bytes > kMaxSharedBytes) Die("more shared memory than compute capability 5.0 has");
    return shared_.try_emplace(identity, bytes, std::byte{0x5A}).first->second.data();
  }

  void BlockBarrier() {
    states_[current_place.thread.x] = State::kWaiting;
    if (++at_barrier_ == states_.size()) {
      at_barrier_ = 0;
      std::ranges::fill(states_, State::kReady);
    }
    Fiber::Yield();
  }

  const WarpValues& ExchangeInWarp(uint32_t value) {
    const unsigned thread = current_place.thread.x;
    Warp& warp = warps_[thread / kWarpSize];
    warp.given[thread % kWarpSize] = value;
    states_[thread] = State::kWaiting;
    if (++warp.arrived == kWarpSize) {
      warp.arrived = 0;
      // A copy, because early lanes give their next value before late ones have read this one.
      warp.exchanged = warp.given;
      std::fill_n(states_.begin() + (thread - thread % kWarpSize), kWarpSize, State::kReady);
    }
    Fiber::Yield();
    return warp.exchanged;
  }

 private:
  enum class State : uint8_t { kReady, kWaiting, kDone };

  struct Warp {
    WarpValues given, exchanged;
    unsigned arrived = 0;
  };

  // Fibers are reused for every block of every launch.
  static void Work() {
    Machine& machine = Current();
    for (;;) {
      (*machine.kernel_)();
      machine.states_[current_place.thread.x] = State::kDone;
      --machine.unfinished_;
      Fiber::Yield();
    }
  }

  std::vector<unsigned> Order(unsigned count) {
    std::vector<unsigned> order(count);
    std::iota(order.begin(), order.end(), 0U);
    if (shuffled_) std::ranges::shuffle(order, random_);
    return order;
  }

  void RunBlock(unsigned threads) {
    states_.assign(threads, State::kReady);
    unfinished_ = threads;
    while (unfinished_ > 0) {
      if (shuffled_) std::ranges::shuffle(thread_order_, random_);
      bool progressed = false;
      for (const unsigned thread : thread_order_) {
        if (states_[thread] != State::kReady) continue;
        current_place.thread.x = thread;
        fibers_[thread].Resume();
        progressed = true;
      }
      if (!progressed) Die("some threads wait at a barrier or exchange that others never reach");
    }
    shared_.clear();
  }

  bool shuffled_ = false;
  std::minstd_rand random_;
  const std::function<void()>* kernel_ = nullptr;
  std::vector<Fiber> fibers_;
  std::vector<unsigned> thread_order_;
  std::vector<State> states_;
  std::array<Warp, kMaxThreads / kWarpSize> warps_{};
  std::map<const void*, std::vector<std::byte>> shared_;
  size_t at_barrier_ = 0;
  unsigned unfinished_ = 0;
};

thread_local Status last_error = Status::kSuccess;
thread_local Status planned_error = Status::kSuccess;
thread_local int launches_before_error = 0;
thread_local int64_t launch_count = 0;

}  // namespace

void SetOrder(uint32_t seed) { Machine::Current().SetOrder(seed); }

const char* Describe(Status status) {
  switch (status) {
    case Status::kSuccess: return "no error";
    case Status::kInvalidConfiguration: return "invalid configuration argument";
    case Status::kNoKernelImage: return "no kernel image is available for execution on the device";
  }
  return "unrecognized error code";
}

Status TakeLastError() { return std::exchange(last_error, Status::kSuccess); }

void FailLaunch(int successes, Status status) {
  launches_before_error = successes;
  planned_error = status;
}

int64_t LaunchCount() { return launch_count; }

Status RunGrid(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  if (blocks == 0 || threads == 0 || threads > kMaxThreads) {
    return last_error = Status::kInvalidConfiguration;
  }
  if (planned_error != Status::kSuccess && launches_before_error-- == 0) {
    return last_error = std::exchange(planned_error, Status::kSuccess);
  }
  ++launch_count;
  Machine::Current().RunGrid(blocks, threads, kernel);
  return Status::kSuccess;
}

void* SharedMemory(const void* identity, size_t bytes) {
  return Machine::Current().SharedMemory(identity, bytes);
}

void BlockBarrier() { Machine::Current().BlockBarrier(); }

const WarpValues& ExchangeInWarp(unsigned lanes, uint32_t value) {
  if (lanes != 0xFFFFFFFFU) Die("only exchanges among a whole warp are emulated");
  return Machine::Current().ExchangeInWarp(value);
}

}  // namespace simt
