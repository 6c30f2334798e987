#include "server/log_queue.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <future>
#include <sstream>
#include <vector>

namespace boxserve {
namespace {

std::string ReadToEnd(int descriptor) {
  std::string text;
  std::array<char, 4096> piece{};
  while (true) {
    const ssize_t count = read(descriptor, piece.data(), piece.size());
    if (count <= 0) return text;
    text.append(piece.data(), count);
  }
}

TEST(LogQueueTest, EveryLineIsWrittenWholeAndInOrderOrIsCounted) {
  constexpr int kThreads = 4, kLines = 2000;
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  std::future<std::string> log;
  uint64_t dropped = 0;
  {
    LogQueue queue(ends[1], /*capacity_bytes=*/4096);
    std::vector<std::jthread> threads(kThreads);
    for (int thread = 0; thread < kThreads; ++thread) {
      threads[thread] = std::jthread([&queue, thread] {
        for (int line = 0; line < kLines; ++line) {
          queue.Push(std::to_string(thread) + " " + std::to_string(line) + std::string(100, ' ') +
                     "\n");
        }
      });
    }
    // Nothing reads yet, so these return only if they do not wait for a reader.
    threads.clear();
    queue.Flush(std::chrono::milliseconds(10));
    dropped = queue.dropped_lines();
    log = std::async(std::launch::async, ReadToEnd, ends[0]);
  }
  close(ends[1]);

  std::istringstream lines(log.get());
  close(ends[0]);
  std::vector<int> last(kThreads, -1);
  uint64_t written = 0;
  for (int thread = 0, line = 0; lines >> thread >> line; ++written) {
    EXPECT_GT(line, last.at(thread));
    last.at(thread) = line;
  }
  EXPECT_GT(dropped, 0U);
  EXPECT_GT(written, 0U);
  EXPECT_EQ(written + dropped, uint64_t{kThreads * kLines});
}

}  // namespace
}  // namespace boxserve
