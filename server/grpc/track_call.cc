#include "server/grpc/track_call.h"

#include <grpcpp/alarm.h>

#include <cmath>

#include "core/base/text.h"
#include "core/tracking/tracker.h"
#include "server/grpc/image_stream.h"
#include "server/track/frame_queue.h"

namespace boxserve {
namespace {

// Ids stay exact as doubles, in JSON and JavaScript.
constexpr int64_t kLargestFirstId = int64_t{1} << 53;
constexpr double kLongestMissedSeconds = 3600;
// A live call holds a frame that runs, one that waits, and the one that will take its place.
constexpr size_t kLiveWindow = 3;
// Their replies wait behind that of the frame that runs.
constexpr size_t kMostSkippedInWindow = 1024;

// A frame on its way through the call, without its image.
struct TrackFrame {
  double seconds = 0;
  std::shared_ptr<Observation> seen = std::make_shared<Observation>();
  bool skipped = false;
  Outcome outcome;
};

// Throws INVALID_ARGUMENT.
Tracker::Options TrackerOptions(const v1::TrackSettings& settings) {
  Tracker::Options options;
  const int64_t first_id = settings.first_track_id();
  if (first_id < 0 || first_id > kLargestFirstId) {
    throw Error(Code::kInvalidArgument, "first_track_id must be from 0 to {}, but it is {}.",
                kLargestFirstId, first_id);
  }
  options.first_id = std::max<int64_t>(first_id, 1);
  if (!settings.has_max_missed_seconds()) return options;
  options.max_missed_seconds = settings.max_missed_seconds();
  if (options.max_missed_seconds >= 0 && options.max_missed_seconds <= kLongestMissedSeconds) {
    return options;
  }
  throw Error(Code::kInvalidArgument, "max_missed_seconds must be from 0 to {}, but it is {}.",
              kLongestMissedSeconds, options.max_missed_seconds);
}

void AddTracked(const std::vector<TrackedDetection>& all,
                google::protobuf::RepeatedPtrField<v1::Detection>& messages) {
  for (const auto& [id, detection] : all) {
    v1::Detection& message = *messages.Add();
    message = ToProto(detection);
    message.set_track_id(id);
  }
}

// Frames are detected side by side, and OrderedStream writes them one at a time and in order. So
// the tracker runs in Write, and needs no lock.
class TrackCall : public ImageStream<v1::TrackResponse, std::shared_ptr<TrackFrame>>,
                  public FrameQueue::Host {
 public:
  TrackCall(grpc::CallbackServerContext& context, Pipeline& pipeline, OpenCalls& streams,
            GrpcPort& port, std::shared_ptr<Turns> turns)
      : ImageStream(context, pipeline, streams, port, "track"), turns_(std::move(turns)) {}

  // The next one may begin, on another thread, as soon as OnFrame is called.
  void OnReadDone(bool ok) override {
    if (!ok) return stream_.OnLastFrame();
    const auto frame = std::make_shared<TrackFrame>();
    std::optional<OwnedRequest> owned;
    std::optional<Error> error;
    try {
      owned = Unpack(*frame);
    } catch (const Error& refusal) {
      error = refusal;
    }
    tiled_ = owned && owned->request.tiling;
    const std::optional<uint64_t> number = stream_.OnFrame();
    if (!number) return;
    {
      const std::scoped_lock lock(mutex_);
      frames_.emplace(*number, frame);
    }
    if (error) return Complete(*number, Refuse(*std::move(error), frame->outcome.request_id));
    queue_->Push(*number, *std::move(owned));
  }

 private:
  // Throws Error.
  OwnedRequest Unpack(TrackFrame& frame) {
    v1::TrackRequest message;
    ParseBounded(bytes_, message);
    frame.outcome.request_id = message.request().request_id();
    if (!settings_) settings_ = message.settings();
    if (!tracker_) {
      // Settings that are wrong fail every frame.
      tracker_.emplace(TrackerOptions(*settings_));
      live_ = settings_->live();
      queue_ = std::make_shared<FrameQueue>(*this, turns_, live_);
    }
    if (!std::isfinite(message.timestamp())) {
      throw Error(Code::kInvalidArgument, "timestamp must be a number of seconds, but it is {}.",
                  message.timestamp());
    }
    if (message.has_timestamp()) {
      seconds_ = message.timestamp();
    } else if (live_) {
      seconds_ = std::chrono::duration<double>(Clock::now().time_since_epoch()).count();
    } else {
      seconds_ += Tracker::kUsualInterval;
    }
    frame.seconds = seconds_;
    return FromProto(std::move(*message.mutable_request()));
  }

  size_t Window() const override {
    if (!live_) return ImageStream::Window();
    return kLiveWindow + std::min(skipped_in_window_.load(), kMostSkippedInWindow);
  }

  void Run(uint64_t number, OwnedRequest owned, std::function<void(Outcome)> done) override {
    if (*call_.cancelled) {
      return done(Refuse(Error(Code::kCancelled, "The call ended before the frame ran."),
                         owned.request.id));
    }
    Call call = call_;
    {
      const std::scoped_lock lock(mutex_);
      call.seen = frames_.at(number)->seen;
    }
    pipeline_.Detect(std::move(owned), call, std::move(done));
  }

  void After(std::chrono::milliseconds delay, std::function<void()> resume) override {
    // gRPC keeps what it needs of an alarm until its callback has returned.
    auto* alarm = new grpc::Alarm;
    alarm->Set(std::chrono::system_clock::now() + delay,
               [alarm, resume = std::move(resume)](bool /*expired*/) {
                 resume();
                 delete alarm;
               });
  }

  void Complete(uint64_t number, Outcome outcome) override {
    EndFrame(number, std::move(outcome), false);
  }

  void Skip(uint64_t number, std::string request_id) override {
    pipeline_.CountSkippedFrame();
    ++skipped_in_window_;
    EndFrame(number, {.request_id = request_id.substr(0, kLongestRequestId)}, true);
  }

  Outcome Refuse(Error error, const std::string& request_id) override {
    return pipeline_.Refuse(call_, std::move(error), request_id);
  }

  void EndFrame(uint64_t number, Outcome outcome, bool skipped) {
    const auto alive = KeepAlive();
    std::unique_lock lock(mutex_);
    std::shared_ptr<TrackFrame> frame = std::move(frames_.extract(number).mapped());
    lock.unlock();
    frame->outcome = std::move(outcome);
    frame->skipped = skipped;
    stream_.Complete(number, std::move(frame));
  }

  void Write(const std::shared_ptr<TrackFrame>& frame) override {
    reply_.Clear();
    if (frame->skipped) {
      --skipped_in_window_;
      reply_.mutable_skipped()->set_request_id(ValidUtf8(frame->outcome.request_id));
    } else if (auto* response = std::get_if<Response>(&frame->outcome.result)) {
      const TrackedFrame tracks =
          tracker_->Update(frame->seconds, response->image_size,
                           std::exchange(response->detections, {}), std::move(*frame->seen));
      *reply_.mutable_response() = std::move(*ToProto(frame->outcome).mutable_response());
      AddTracked(tracks.tracked, *reply_.mutable_response()->mutable_detections());
      AddTracked(tracks.missed, *reply_.mutable_missed());
      for (const Detection& one : tracks.untracked) *reply_.add_untracked() = ToProto(one);
    } else {
      *reply_.mutable_status() = ToProto(frame->outcome).status();
    }
    StartWrite(&reply_);
  }

  const std::shared_ptr<Turns> turns_;
  // The first frame sets these four.
  std::optional<v1::TrackSettings> settings_;
  std::optional<Tracker> tracker_;
  std::shared_ptr<FrameQueue> queue_;
  std::atomic<bool> live_ = false;

  double seconds_ = 0;
  std::atomic<size_t> skipped_in_window_ = 0;
  std::mutex mutex_;
  std::map<uint64_t, std::shared_ptr<TrackFrame>> frames_;  // Those that have not ended.
  v1::TrackResponse reply_;
};

}  // namespace

TrackReactor* StartTrack(grpc::CallbackServerContext& context, Pipeline& pipeline,
                         OpenCalls& streams, GrpcPort& port, std::shared_ptr<Turns> turns) {
  const auto call = std::make_shared<TrackCall>(context, pipeline, streams, port, std::move(turns));
  call->Start(call);
  return call.get();
}

}  // namespace boxserve
