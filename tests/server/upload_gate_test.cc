#include "server/upload_gate.h"

#include <gtest/gtest.h>

#include <deque>
#include <memory>
#include <thread>
#include <vector>

namespace boxserve {
namespace {

using namespace std::chrono_literals;

class UploadGateTest : public testing::Test {
 protected:
  using enum UploadGate::State;
  using States = std::vector<UploadGate::State>;
  static constexpr int64_t kMegabyte = 1'000'000;

  struct Client {
    std::atomic<int64_t> arrived = 0;
    std::unique_ptr<UploadGate::Upload> upload;
  };

  void Enter(int64_t megabytes) {
    Client& client = clients.emplace_back();
    client.upload =
        std::make_unique<UploadGate::Upload>(gate, client.arrived, [](UploadGate::State) {});
    client.upload->Reserve(megabytes * kMegabyte, now);
  }

  void Pass(std::chrono::seconds time) {
    now += time;
    gate.DropSlowUploads(now);
  }

  // Of the uploads that have not left.
  States AllStates() const {
    States states;
    for (const Client& client : clients) {
      if (client.upload) states.push_back(client.upload->state());
    }
    return states;
  }

  UploadGate gate{100 * kMegabyte, /*client_timeout=*/30s};
  UploadGate::Clock::time_point now = UploadGate::Clock::now();
  std::deque<Client> clients;
};

TEST_F(UploadGateTest, UploadsThatDoNotFitWaitInOrder) {
  for (int i = 0; i < 4; ++i, now += 1ms) Enter(40);
  EXPECT_EQ(AllStates(), (States{kReading, kReading, kWaiting, kWaiting}));
  clients[1].upload.reset();
  EXPECT_EQ(AllStates(), (States{kReading, kReading, kWaiting}));
  EXPECT_EQ(gate.reserved_bytes(), 80 * kMegabyte);
}

TEST_F(UploadGateTest, ASmallUploadPassesAHugeOneUnlessThatHasWaitedLong) {
  for (const int megabytes : {60, 60, 1}) Enter(megabytes);
  now += 60s;
  Enter(1);
  EXPECT_EQ(AllStates(), (States{kReading, kWaiting, kReading, kWaiting}));
}

TEST_F(UploadGateTest, OneThatIsOverTheBudgetPassesAlone) {
  for (const int megabytes : {150, 1}) Enter(megabytes);
  EXPECT_EQ(AllStates(), (States{kReading, kWaiting}));
}

TEST_F(UploadGateTest, UploadsThatAllGrowDoNotWaitForEachOtherForever) {
  for (const int megabytes : {50, 50}) Enter(megabytes);
  for (Client& client : clients) client.upload->Reserve(64 * kMegabyte, now);
  EXPECT_EQ(AllStates(), (States{kReading, kWaiting}));
}

TEST_F(UploadGateTest, AloneAnUploadNeedsOnlyTheLeastRate) {
  Enter(60);
  for (int i = 0; i < 10; ++i) {
    clients[0].arrived += kLeastProgressBytes;
    Pass(29s);
  }
  clients[0].arrived += kLeastProgressBytes - 1;
  Pass(30s);
  EXPECT_EQ(AllStates(), States{kReading});
  Pass(1s);
  ASSERT_EQ(AllStates(), States{kDropped});
  EXPECT_EQ(clients[0].upload->why_dropped().code(), Code::kDeadlineExceeded);
  EXPECT_EQ(gate.reserved_bytes(), 0);
}

TEST_F(UploadGateTest, OnlyAsManySlowUploadsAreDroppedAsMakeRoom) {
  for (int i = 0; i < 4; ++i) Enter(30);
  for (int second = 0; second < 5; ++second) {
    clients[0].arrived += kMegabyte;
    for (const int slow : {1, 2}) clients[slow].arrived += kMegabyte / 10;
    Pass(1s);
  }
  ASSERT_EQ(AllStates(), (States{kReading, kDropped, kReading, kReading}));
  EXPECT_GT(clients[1].upload->why_dropped().retry_after(), 0ms);
}

TEST_F(UploadGateTest, EveryUploadGetsItsTurnWithinTheBudgetAcrossThreads) {
  std::atomic<int> reading = 0;
  const auto send_many = [&] {
    const std::atomic<int64_t> arrived = 0;
    for (int i = 0; i < 200; ++i) {
      UploadGate::Upload upload(gate, arrived, [](UploadGate::State) {});
      upload.Reserve(50 * kMegabyte);
      while (upload.state() != kReading) std::this_thread::sleep_for(50us);
      EXPECT_LE(++reading, 2);
      gate.DropSlowUploads(now);
      --reading;
    }
  };
  std::vector<std::jthread> threads(6);
  for (std::jthread& thread : threads) thread = std::jthread(send_many);
  threads.clear();
  EXPECT_EQ(gate.reserved_bytes(), 0);
}

}  // namespace
}  // namespace boxserve
