#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "server/grpc/http2_frames.h"
#include "server/upload_gate.h"

namespace boxserve {

// Takes one gRPC connection's large messages through the upload gate.
//
// gRPC says nothing of a message until it has buffered all of it, so from above an idle stream and
// one that is sending 60 MiB look alike. On the wire, each message starts with its size, and a
// client can send only kUngatedBytes of it until gRPC widens the stream's window. So this watches
// the frames go by, and holds that WINDOW_UPDATE back until the gate has room. Pings and the
// connection's other calls go on meanwhile.
//
// It does no I/O, and is not thread-safe.
class Http2Uploads {
 public:
  // gRPC must be given these as its initial stream window and its largest frame.
  static constexpr int kWindowBytes = kUngatedBytes;
  static constexpr int kLargestFrameBytes = kUngatedBytes;

  // Why a large message of this size should not be read at all, if it should not.
  using SizeCheck = std::function<std::optional<Error>(int64_t bytes)>;

  // `on_change` says, from any thread, that TakeOwnFrames may have some. It may only signal.
  Http2Uploads(UploadGate& gate, SizeCheck check_size, std::function<void()> on_change)
      : gate_(gate), check_size_(std::move(check_size)), on_change_(std::move(on_change)) {}

  // The client's bytes, cut anywhere.
  void Receive(std::string_view bytes);

  // How many of the last bytes received are an unfinished frame. They must be kept from gRPC, so
  // that a frame of our own can follow what it has been given.
  size_t unfinished_bytes() const { return header_bytes_.size() + payload_received_; }

  // gRPC's frames, whole. Gives those that may go to the client.
  std::string Send(std::string_view frames);

  // What resumes the uploads that now have room, and ends those that were refused or dropped.
  struct OwnFrames {
    std::string to_client;
    std::string to_server;
  };
  OwnFrames TakeOwnFrames();

  int64_t message_bytes() const { return message_bytes_; }  // So far, in both directions.
  bool any_at_gate() const { return !gated_.empty(); }

 private:
  struct Stream {
    int64_t window = kWindowBytes;  // What the client may still send.
    int64_t withheld = 0;           // What gRPC has added to that, and the client was not told.
    bool answered = false;          // The client has had headers.
    std::string prefix;             // The current message's flag and size, as far as they came.
    int64_t size = 0;
    int64_t arrived = 0;
    std::optional<UploadGate::Upload> upload;
    std::optional<Error> refusal;
  };

  void BeginFrame();
  void EndFrame();
  void ReceiveData(Stream& stream, std::string_view data);
  void AskGateIfLarge(uint32_t id, Stream& stream, int64_t increment);
  static bool MustWait(const Stream& stream);
  void Forget(uint32_t id);

  UploadGate& gate_;
  const SizeCheck check_size_;
  const std::function<void()> on_change_;

  size_t preface_left_ = http2::kPrefaceBytes;
  std::string header_bytes_;
  http2::FrameHeader frame_;
  size_t payload_received_ = 0;
  bool within_headers_ = false;  // No other frame may come between the parts of a header block.
  bool malformed_ = false;       // gRPC is about to close the connection.
  uint32_t last_stream_ = 0;

  int64_t message_bytes_ = 0;
  std::atomic<int64_t> upload_bytes_ = 0;
  std::map<uint32_t, Stream> streams_;  // Those on which the client may still send.
  std::set<uint32_t> gated_;            // Those of them with an upload, a refusal or window owed.
  std::string resets_for_server_;
};

}  // namespace boxserve
