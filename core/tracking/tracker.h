#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "core/api/detection.h"
#include "core/tracking/assignment.h"
#include "core/tracking/box_filter.h"
#include "core/tracking/observation.h"

namespace boxserve {

struct TrackedDetection {
  int64_t id = 0;
  Detection detection;
};

// proto/boxserve/v1/detection.proto documents these lists, under TrackResponse.
struct TrackedFrame {
  std::vector<TrackedDetection> tracked;
  std::vector<Detection> untracked;
  std::vector<TrackedDetection> missed;
};

// Gives each object in one video an id. It follows ByteTrack: a Kalman filter for each track, and a
// second match for the detections that score low. A match also weighs appearance, and the camera's
// own motion is taken out first. It has no clock or lock, so equal frames give equal ids.
class Tracker {
 public:
  struct Options {
    int64_t first_id = 1;
    double max_missed_seconds = 3;  // How long a track waits for its object to be seen again.
  };

  static constexpr size_t kMostTracks = 2 * kMostTrackedObjects;
  // Taken for the time between frames, until their timestamps show it.
  static constexpr double kUsualInterval = 0.1;

  explicit Tracker(const Options& options) : options_(options), next_id_(options.first_id) {}

  // Takes the next frame's response. A time that does not advance counts as one more interval.
  TrackedFrame Update(double seconds, Size size, std::vector<Detection> wanted, Observation seen);

  size_t track_count() const { return tracks_.size(); }

 private:
  struct Track {
    BoxFilter filter;
    Appearance appearance;
    Detection last;  // Its score and class only.
    int64_t id = 0;  // 0 until it is confirmed.
    int frames_averaged = 1;
    float evidence = 0;  // That it is real, from its scores.
    int missed_frames = 0;
    double missed_seconds = 0;
    int match = kUnmatched;  // Its sighting in this frame.
  };

  struct Sighting {
    Detection* detection;
    const Appearance* appearance;
    Placement placement;
    bool wanted = false;  // By the request.
    bool strong = false;  // Enough to start a track.
    int track = kUnmatched;
  };

  using Sightings = std::vector<Sighting>;

  struct Round {
    bool strong;  // Which sightings it takes.
    std::function<bool(const Track&)> takes;
    std::function<float(const Track&, const Sighting&)> gain;  // A match needs it above 0.
  };

  static float Cost(const Track& track, const Sighting& sighting);
  static void Follow(Track& track, const Sighting& sighting);

  void Advance(double seconds, Size size, const Sightings& sightings, Thumbnail thumbnail);
  void MatchInRounds(Sightings& sightings);
  void Match(const Round& round, Sightings& sightings);
  void StartTracks(Sightings& sightings);
  void ConfirmTracks(const Sightings& sightings, bool first_frame);
  void ForgetTracks();
  std::vector<TrackedDetection> Missed() const;

  const Options options_;
  int64_t next_id_;
  std::vector<Track> tracks_;
  std::optional<double> last_seconds_;
  double interval_ = kUsualInterval;
  Size size_;
  Thumbnail thumbnail_;
};

}  // namespace boxserve
