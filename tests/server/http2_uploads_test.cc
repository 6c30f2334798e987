#include "server/grpc/http2_uploads.h"

#include <gtest/gtest.h>

#include <random>

namespace boxserve {
namespace {

class Http2UploadsTest : public testing::Test {
 protected:
  static constexpr int kLarge = 1 << 20;
  static constexpr int kWindow = Http2Uploads::kWindowBytes;

  static std::string Number(size_t value) {
    return {static_cast<char>(value >> 24), static_cast<char>(value >> 16),
            static_cast<char>(value >> 8), static_cast<char>(value)};
  }
  static std::string Frame(char type, char flags, int stream, const std::string& payload = "") {
    return Number(payload.size()).substr(1) + type + flags + Number(stream) + payload;
  }
  static std::string Open(int stream) { return Frame(1, 4, stream, "headers"); }
  static std::string Data(int stream, const std::string& bytes) {
    return Frame(0, 0, stream, bytes);
  }
  static std::string Prefix(int size) { return '\0' + Number(size); }
  static std::string Widen(int stream, int bytes) { return Frame(8, 0, stream, Number(bytes)); }

  void SetUp() override { uploads.Receive("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"); }

  UploadGate gate{kLarge, std::chrono::seconds(30)};
  Http2Uploads uploads{gate, [](int64_t) { return std::nullopt; }, [] {}};
};

TEST_F(Http2UploadsTest, AWindowIsWithheldUntilThereIsRoomAndOtherFramesPass) {
  uploads.Receive(Open(1) + Open(3) + Data(1, Prefix(kLarge)) + Data(3, Prefix(kLarge)));
  const std::string others = Frame(6, 1, 0, "pingpong") + Widen(0, kLarge);
  EXPECT_EQ(uploads.Send(Widen(1, kLarge) + Widen(3, 1000) + others + Widen(3, 24)),
            Widen(1, kLarge) + others);
  EXPECT_EQ(uploads.TakeOwnFrames().to_client, "");

  for (int i = 0; i < 4; ++i) uploads.Receive(Data(1, std::string(kLarge / 4, 'x')));
  EXPECT_EQ(uploads.TakeOwnFrames().to_client, Widen(3, 1024));
  uploads.Receive(Frame(3, 0, 3, Number(8)));
  EXPECT_EQ(gate.reserved_bytes(), 0);
}

TEST_F(Http2UploadsTest, AFrameThatIsNotBeingReadYetHoldsNoRoom) {
  uploads.Receive(Open(1) + Data(1, Prefix(95) + std::string(95, 'x') + Prefix(kLarge) + "start"));
  EXPECT_EQ(uploads.Send(Widen(1, 100)), Widen(1, 100));
  EXPECT_EQ(gate.reserved_bytes(), 0);
  uploads.Send(Widen(1, kLarge));
  EXPECT_EQ(gate.reserved_bytes(), kLarge);
}

TEST_F(Http2UploadsTest, AClientThatOverrunsItsWindowIsReset) {
  uploads.Receive(Open(1) + Open(3) + Data(1, Prefix(kLarge)) + Data(3, Prefix(kLarge)));
  uploads.Send(Widen(1, kLarge) + Widen(3, kLarge));
  uploads.Receive(Data(3, std::string(kWindow - 5, 'x')));
  EXPECT_EQ(uploads.TakeOwnFrames().to_server, "");
  uploads.Receive(Data(3, "x"));
  EXPECT_EQ(uploads.TakeOwnFrames().to_server, Frame(3, 0, 3, Number(8)));
}

TEST_F(Http2UploadsTest, AResetDoesNotSplitAHeaderBlock) {
  uploads.Receive(Open(1) + Data(1, Prefix(kLarge)) + Frame(1, 0, 3, "head"));
  uploads.Send(Widen(1, kLarge));
  gate.DropSlowUploads(UploadGate::Clock::now() + std::chrono::minutes(1));
  EXPECT_EQ(uploads.TakeOwnFrames().to_server, "");
  uploads.Receive(Frame(9, 4, 3, "ers"));
  EXPECT_EQ(uploads.TakeOwnFrames().to_server, Frame(3, 0, 1, Number(8)));
}

TEST_F(Http2UploadsTest, FramesAndSizesAreFoundWhereverTheBytesAreCut) {
  const std::string prefix = Prefix(kLarge);
  for (const std::string& frame : {Open(1), Data(1, Prefix(0) + prefix.substr(0, 2)), Data(1, ""),
                                   Data(1, prefix.substr(2) + "pixels")}) {
    for (size_t sent = 1; sent <= frame.size(); ++sent) {
      uploads.Receive(frame.substr(sent - 1, 1));
      EXPECT_EQ(uploads.unfinished_bytes(), sent % frame.size());
    }
  }
  uploads.Send(Widen(1, kLarge));
  EXPECT_EQ(gate.reserved_bytes(), kLarge);
}

TEST_F(Http2UploadsTest, NoFramesLeaveRoomHeldAfterTheConnectionHasGone) {
  std::mt19937 random(1);
  int held = 0;
  for (int round = 0; round < 200; ++round) {
    {
      Http2Uploads connection(gate, [](int64_t) { return std::nullopt; }, [] {});
      connection.Receive(std::string(24, 'x'));
      for (int i = 0; i < 100; ++i) {
        const int stream = static_cast<int>(random() % 6);
        const std::string bytes = Prefix(static_cast<int>(random() % kLarge));
        connection.Receive(Frame(static_cast<char>(random() % 10), static_cast<char>(random() % 6),
                                 stream, bytes.substr(0, random() % 8)));
        connection.Send(Widen(stream, kLarge));
        connection.TakeOwnFrames();
        held += gate.reserved_bytes() > 0;
      }
    }
    ASSERT_EQ(gate.reserved_bytes(), 0);
  }
  EXPECT_GT(held, 0);
}

}  // namespace
}  // namespace boxserve
