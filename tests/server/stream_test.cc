#include <gtest/gtest.h>

#include <atomic>
#include <condition_variable>
#include <functional>
#include <future>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include "server/grpc/open_calls.h"
#include "server/grpc/ordered_stream.h"

namespace boxserve {
namespace {

using Stream = OrderedStream<int>;

// Notes the calls, and leaves every event to the test.
struct ManualTransport : Stream::Transport {
  size_t Window() const override { return window; }
  void Read() override { ++reads; }
  void Write(const int& reply) override { written.push_back(reply); }
  void End(StreamEnd end) override { ends.push_back(end); }

  size_t window = 3;
  int reads = 0;
  std::vector<int> written;
  std::vector<StreamEnd> ends;
};

class OrderedStreamTest : public testing::Test {
 protected:
  void Receive(int frames) {
    stream.Start();
    for (int i = 0; i < frames; ++i) ASSERT_EQ(stream.OnFrame(), i);
  }

  ManualTransport transport;
  Stream stream{transport};
};

TEST_F(OrderedStreamTest, RepliesLeaveInTheOrderOfTheFramesOneAtATime) {
  Receive(3);
  stream.Complete(2, 12);
  stream.Complete(1, 11);
  EXPECT_TRUE(transport.written.empty());
  stream.Complete(0, 10);
  EXPECT_EQ(transport.written, std::vector{10});
  stream.OnWritten(true);
  stream.OnWritten(true);
  EXPECT_EQ(transport.written, (std::vector{10, 11, 12}));
}

TEST_F(OrderedStreamTest, AFullWindowOpensOnlyWhenTheClientTakesAReply) {
  Receive(3);
  for (int i = 0; i < 3; ++i) stream.Complete(i, i);
  EXPECT_EQ(transport.reads, 3);
  stream.OnWritten(true);
  EXPECT_EQ(transport.reads, 4);
}

TEST_F(OrderedStreamTest, AWindowThatShrinksHoldsBackFurtherReads) {
  Receive(3);
  transport.window = 1;
  for (int i = 0; i < 3; ++i) {
    EXPECT_EQ(transport.reads, 3);
    stream.Complete(i, i);
    stream.OnWritten(true);
  }
  EXPECT_EQ(transport.reads, 4);
}

TEST_F(OrderedStreamTest, EndsOnceTheLastReplyIsWritten) {
  Receive(1);
  stream.OnLastFrame();
  stream.Interrupt();
  stream.Complete(0, 10);
  EXPECT_TRUE(transport.ends.empty());
  stream.OnWritten(true);
  EXPECT_EQ(transport.ends, std::vector{StreamEnd::kComplete});
}

TEST_F(OrderedStreamTest, AnInterruptAnswersWhatWasTakenAndTakesNoMore) {
  Receive(1);
  stream.Interrupt();
  EXPECT_EQ(stream.OnFrame(), std::nullopt);
  stream.Complete(0, 10);
  stream.OnWritten(true);
  EXPECT_EQ(transport.written, std::vector{10});
  EXPECT_EQ(transport.ends, std::vector{StreamEnd::kInterrupted});
}

TEST_F(OrderedStreamTest, ABrokenStreamWritesNoMoreButOutlivesItsFrames) {
  Receive(3);
  stream.Complete(0, 10);
  stream.Complete(1, 11);
  stream.OnWritten(false);
  EXPECT_TRUE(transport.ends.empty());
  stream.Complete(2, 12);
  stream.Break();
  EXPECT_EQ(transport.written, std::vector{10});
  EXPECT_EQ(transport.ends, std::vector{StreamEnd::kBroken});
}

// Runs tasks on four threads in a shuffled order, and now and then on the poster's own.
class Scrambler {
 public:
  explicit Scrambler(unsigned seed) : random_(seed) {
    for (int i = 0; i < 4; ++i) {
      threads_.emplace_back([this](const std::stop_token& stop) { Work(stop); });
    }
  }

  void Post(std::function<void()> task) {
    std::unique_lock lock(mutex_);
    if (random_() % 5 == 0) {
      lock.unlock();
      return task();
    }
    tasks_.insert(tasks_.begin() + random_() % (tasks_.size() + 1), std::move(task));
    posted_.notify_one();
  }

 private:
  void Work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (posted_.wait(lock, stop, [this] { return !tasks_.empty(); })) {
      const std::function<void()> task = std::move(tasks_.back());
      tasks_.pop_back();
      lock.unlock();
      task();
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::mt19937 random_;
  std::vector<std::function<void()>> tasks_;
  std::vector<std::jthread> threads_;
};

// Its plain members are unguarded on purpose: ThreadSanitizer objects if calls to it overlap.
class ScrambledTransport : public Stream::Transport {
 public:
  static constexpr int kFrames = 100;
  static constexpr int kWindow = 4;

  ScrambledTransport(unsigned seed, int close_at, void (Stream::*close)())
      : close_at_(close_at), close_(close), threads_(seed) {}

  size_t Window() const override { return kWindow; }

  void Read() override {
    EXPECT_FALSE(has_ended_);
    const int frame = reads_++;
    EXPECT_LT(frame - delivered_, kWindow);
    if (frame == close_at_) threads_.Post([this] { (stream.*close_)(); });
    threads_.Post([this, frame] {
      if (frame == kFrames) return stream.OnLastFrame();
      const std::optional<uint64_t> number = stream.OnFrame();
      if (!number) return;
      ++taken;
      threads_.Post([this, frame, number] {
        ++completed;
        stream.Complete(*number, frame);
      });
    });
  }

  void Write(const int& reply) override {
    EXPECT_FALSE(has_ended_);
    written.push_back(reply);
    threads_.Post([this, &reply, copy = reply] {
      EXPECT_EQ(reply, copy);
      ++delivered_;
      stream.OnWritten(true);
    });
  }

  void End(StreamEnd end) override {
    EXPECT_FALSE(std::exchange(has_ended_, true));
    EXPECT_EQ(completed, taken);
    ended.set_value(end);
  }

  Stream stream{*this};
  std::vector<int> written;
  std::atomic<int> taken = 0;
  std::atomic<int> completed = 0;
  std::promise<StreamEnd> ended;

 private:
  const int close_at_;
  void (Stream::* const close_)();
  int reads_ = 0;
  bool has_ended_ = false;
  std::atomic<int> delivered_ = 0;
  Scrambler threads_;
};

TEST(ScrambledStreamTest, KeepsOrderAndEndsOnceWhateverTheThreadsDo) {
  int cut_short = 0;
  for (unsigned seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    const bool closes = seed % 3 != 0;
    ScrambledTransport transport(seed, closes ? seed % 50 : -1,
                                 seed % 3 == 1 ? &Stream::Interrupt : &Stream::Break);
    std::future<StreamEnd> ended = transport.ended.get_future();
    transport.stream.Start();
    const StreamEnd end = ended.get();

    std::vector<int> in_order(end == StreamEnd::kBroken ? transport.written.size()
                                                        : transport.taken.load());
    std::iota(in_order.begin(), in_order.end(), 0);
    EXPECT_EQ(transport.written, in_order);
    if (!closes) {
      EXPECT_EQ(end, StreamEnd::kComplete);
      EXPECT_EQ(transport.taken, ScrambledTransport::kFrames);
    }
    cut_short += end != StreamEnd::kComplete;
  }
  EXPECT_GT(cut_short, 0);
}

TEST(OpenCallsTest, RefusesAtTheLimitUntilOneLeaves) {
  OpenCalls calls(1);
  const int first = 0, second = 0;
  EXPECT_TRUE(calls.Add(&first, {}));
  EXPECT_FALSE(calls.Add(&second, {}));
  calls.Remove(&second);
  EXPECT_EQ(calls.count(), 1);
  calls.Remove(&first);
  EXPECT_TRUE(calls.Add(&second, {}));
}

TEST(OpenCallsTest, EveryCallIsInterruptedOnceEvenIfItArrivesDuringTheShutdown) {
  OpenCalls calls(1000);
  std::vector<int> interrupts(400);
  const auto add = [&](int& call) {
    EXPECT_TRUE(calls.Add(&call, {.interrupt = [&calls, &call] {
      ++call;
      calls.Remove(&call);
    }}));
  };
  for (int i = 0; i < 100; ++i) add(interrupts[i]);
  {
    const std::jthread latecomers([&] {
      for (int i = 100; i < 400; ++i) add(interrupts[i]);
    });
    const std::jthread shutdown([&] { calls.Interrupt(); });
    calls.WaitUntilNone();
  }
  calls.Interrupt();
  EXPECT_EQ(interrupts, std::vector(400, 1));
  EXPECT_EQ(calls.count(), 0);
}

}  // namespace
}  // namespace boxserve
