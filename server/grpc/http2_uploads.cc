#include "server/grpc/http2_uploads.h"

#include <utility>

namespace boxserve {
namespace {

using http2::FrameType;

// A flag for compression, and the message's size.
constexpr size_t kPrefixBytes = 5;
// What gRPC lets a client send of a message that nobody has asked it to read.
constexpr int64_t kUnaskedBytes = Http2Uploads::kWindowBytes + kPrefixBytes;

// Moves up to `count` bytes off the front of `bytes`.
std::string_view TakeFront(std::string_view& bytes, size_t count) {
  const std::string_view front = bytes.substr(0, count);
  bytes.remove_prefix(front.size());
  return front;
}

bool EndsStream(const http2::FrameHeader& frame) {
  const bool has_flag = frame.type == FrameType::kData || frame.type == FrameType::kHeaders;
  return frame.type == FrameType::kResetStream || (has_flag && (frame.flags & http2::kEndStream));
}

}  // namespace

void Http2Uploads::Receive(std::string_view bytes) {
  preface_left_ -= TakeFront(bytes, preface_left_).size();
  while (!bytes.empty() && !malformed_) {
    if (header_bytes_.size() < http2::kFrameHeaderBytes) {
      header_bytes_ += TakeFront(bytes, http2::kFrameHeaderBytes - header_bytes_.size());
      if (header_bytes_.size() < http2::kFrameHeaderBytes) return;
      BeginFrame();
      if (malformed_) return;
    }
    const std::string_view payload = TakeFront(bytes, frame_.length - payload_received_);
    payload_received_ += payload.size();
    const auto stream = streams_.find(frame_.stream);
    if (frame_.type == FrameType::kData && stream != streams_.end()) {
      ReceiveData(stream->second, payload);
    }
    if (payload_received_ == frame_.length) EndFrame();
  }
}

void Http2Uploads::BeginFrame() {
  frame_ = http2::ReadFrameHeader(header_bytes_);
  if (frame_.length > kLargestFrameBytes) {
    malformed_ = true;
    header_bytes_.clear();
  } else if (frame_.type == FrameType::kHeaders && frame_.stream > last_stream_) {
    last_stream_ = frame_.stream;
    streams_.try_emplace(frame_.stream);
  }
}

void Http2Uploads::EndFrame() {
  if (frame_.type == FrameType::kHeaders || frame_.type == FrameType::kContinuation) {
    within_headers_ = !(frame_.flags & http2::kEndHeaders);
  }
  if (EndsStream(frame_)) Forget(frame_.stream);
  header_bytes_.clear();
  payload_received_ = 0;
}

void Http2Uploads::ReceiveData(Stream& stream, std::string_view data) {
  message_bytes_ += std::ssize(data);
  if (stream.upload) upload_bytes_ += std::ssize(data);
  stream.window -= std::ssize(data);
  // gRPC would take these bytes, since it knows nothing of the window that was withheld.
  if (stream.window < 0 && stream.withheld > 0) {
    stream.refusal = Error(Code::kInternal, "The client ignored HTTP/2's flow control.");
  }
  while (!data.empty()) {
    if (stream.prefix.size() < kPrefixBytes) {
      stream.prefix += TakeFront(data, kPrefixBytes - stream.prefix.size());
      if (stream.prefix.size() < kPrefixBytes) return;
      stream.size = http2::ReadBigEndian(std::string_view(stream.prefix).substr(1));
    }
    stream.arrived += std::ssize(TakeFront(data, stream.size - stream.arrived));
    if (stream.arrived < stream.size) return;
    stream.prefix.clear();
    stream.size = stream.arrived = 0;
    stream.upload.reset();
  }
}

std::string Http2Uploads::Send(std::string_view frames) {
  std::string allowed;
  allowed.reserve(frames.size());
  while (frames.size() >= http2::kFrameHeaderBytes) {
    const http2::FrameHeader header = http2::ReadFrameHeader(frames);
    const std::string_view frame = TakeFront(frames, http2::kFrameHeaderBytes + header.length);
    if (header.type == FrameType::kData) message_bytes_ += static_cast<int64_t>(header.length);
    if (EndsStream(header)) Forget(header.stream);

    if (const auto found = streams_.find(header.stream); found != streams_.end()) {
      Stream& stream = found->second;
      if (header.type == FrameType::kHeaders) stream.answered = true;
      if (header.type == FrameType::kWindowUpdate) {
        const int64_t increment = http2::ReadBigEndian(frame.substr(http2::kFrameHeaderBytes));
        AskGateIfLarge(header.stream, stream, increment);
        if (MustWait(stream)) {
          stream.withheld += increment;
          continue;
        }
        stream.window += increment;
      }
    }
    allowed += frame;
  }
  return allowed;
}

// Not before gRPC means to read the message: the call may be refused for its token, or be a stream
// that is still busy with earlier frames.
void Http2Uploads::AskGateIfLarge(uint32_t id, Stream& stream, int64_t increment) {
  const bool being_read = stream.arrived + stream.window + increment > kUnaskedBytes;
  if (stream.size <= kUngatedBytes || !being_read || stream.upload || stream.refusal) return;
  gated_.insert(id);
  stream.refusal = check_size_(stream.size);
  if (stream.refusal) return;
  stream.upload.emplace(gate_, upload_bytes_, [this](UploadGate::State) { on_change_(); });
  stream.upload->Reserve(stream.size);
}

bool Http2Uploads::MustWait(const Stream& stream) {
  return stream.refusal || (stream.upload && stream.upload->state() != UploadGate::State::kReading);
}

Http2Uploads::OwnFrames Http2Uploads::TakeOwnFrames() {
  OwnFrames frames;
  for (auto next = gated_.begin(); next != gated_.end();) {
    const uint32_t id = *next++;
    Stream& stream = streams_.at(id);
    if (stream.upload && stream.upload->state() == UploadGate::State::kDropped) {
      stream.refusal = stream.upload->why_dropped();
    }
    if (stream.refusal) {
      frames.to_client += http2::Trailers(id, *stream.refusal, !stream.answered);
      frames.to_client += http2::ResetStream(id, http2::ResetCode::kNoError);
      resets_for_server_ += http2::ResetStream(id, http2::ResetCode::kCancel);
      Forget(id);
      continue;
    }
    if (stream.withheld > 0 && !MustWait(stream)) {
      frames.to_client += http2::WindowUpdate(id, stream.withheld);
      stream.window += std::exchange(stream.withheld, 0);
    }
    if (!stream.upload) gated_.erase(id);
  }
  if (!within_headers_) frames.to_server = std::exchange(resets_for_server_, {});
  return frames;
}

void Http2Uploads::Forget(uint32_t id) {
  gated_.erase(id);
  streams_.erase(id);
}

}  // namespace boxserve
