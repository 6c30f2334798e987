#include "core/scheduling/device_threads.h"

#include <gtest/gtest.h>

#include <future>
#include <set>
#include <thread>

namespace boxserve {
namespace {

using namespace std::chrono_literals;
using CallOutcome = DeviceThreads::Outcome;
using Queue = DeviceThreads::Queue;

TEST(DeviceThreads, EveryCallerComputesOnOneThreadAndGetsItsOwnError) {
  DeviceThreads threads(0ms);
  std::set<std::thread::id> used;
  const auto work = [&](const std::stop_token&) {
    used.insert(std::this_thread::get_id());
    throw 7;
  };
  {
    std::vector<std::jthread> callers(4);
    for (std::jthread& caller : callers) {
      caller =
          std::jthread([&] { EXPECT_THROW((void)threads.Run(Queue::kCompute, {}, work), int); });
    }
  }
  EXPECT_EQ(used.size(), 1);
}

TEST(DeviceThreads, WorkThatEndsWhenAskedIsNotHung) {
  DeviceThreads threads(2s);
  const auto loop = [](const std::stop_token& stop) {
    while (!stop.stop_requested()) std::this_thread::sleep_for(1ms);
  };
  EXPECT_EQ(threads.Run(Queue::kCompute, {}, loop), CallOutcome::kDone);
}

TEST(DeviceThreads, HungWorkLetsGoOfItsCallerAndOfThoseBehindIt) {
  std::atomic<bool> released = false;
  DeviceThreads threads(10ms);
  EXPECT_EQ(threads.Run(Queue::kCompute, {}, [&](const auto&) { released.wait(false); }),
            CallOutcome::kHung);
  auto behind = std::async(std::launch::async, [&] {
    return threads.Run(Queue::kCompute, {}, [](const auto&) { ADD_FAILURE(); });
  });
  threads.Abandon();
  EXPECT_EQ(behind.get(), CallOutcome::kAbandoned);
  EXPECT_TRUE(threads.busy());
  released = true;
  released.notify_all();
}

}  // namespace
}  // namespace boxserve
