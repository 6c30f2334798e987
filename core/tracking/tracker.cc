#include "core/tracking/tracker.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace boxserve {
namespace {

// The weights and limits were fitted together, on real and simulated clips from 3 to 30 frames a
// second. `tests/benchmarks/video.py` scores a change.

// A match's cost is on the scale of a negative log-likelihood, and must stay under a limit.
constexpr float kPositionWeight = 2.5F;
constexpr float kSizeWeight = 1.75F;
constexpr float kVaguenessWeight = 1.2F;
constexpr float kAppearanceWeight = 18;
constexpr float kOverlapWeight = 2;
constexpr float kScoreWeight = 2;
constexpr float kOtherLabelCost = 4;  // Detectors waver between a car and a truck.
constexpr float kStrongLimit = 14;
constexpr float kWeakLimit = 12;
constexpr float kUnconfirmedLimit = 16;
constexpr float kRescueIou = 0.4F;
constexpr int kMostMissedBeforeWeak = 4;

// Pairs beyond these are not costed, which keeps a crowd cheap.
constexpr float kFarthestSquaredDistance = 60;
constexpr size_t kMostCandidates = 12;

// A track's colours are the average of about this many frames.
constexpr int kAppearanceFrames = 14;

// A new track gets its id once its scores add up to 1. Those of a second box count for less.
constexpr float kLeastEvidence = 0.2F;
constexpr float kSecondBoxEvidence = 0.3F;
constexpr float kSecondBoxIou = 0.6F;
constexpr float kSecondBoxCover = 0.85F;

// So that a slow camera's track can be missed in one frame, however long that is.
constexpr double kFewestIntervals = 2.5;
// No prediction is worth anything further ahead.
constexpr double kLongestStep = 2;

float AreaOf(const Box& box) { return (box.x2 - box.x1) * (box.y2 - box.y1); }

float SharedArea(const Box& a, const Box& b) {
  return std::max(0.0F, std::min(a.x2, b.x2) - std::max(a.x1, b.x1)) *
         std::max(0.0F, std::min(a.y2, b.y2) - std::max(a.y1, b.y1));
}

float IouOf(const Box& a, const Box& b) {
  const float shared = SharedArea(a, b);
  return shared > 0 ? shared / (AreaOf(a) + AreaOf(b) - shared) : 0;
}

// On the same object as `rival`, or on a part of it. The hulls of oriented boxes tell nothing.
bool LooksLikeSecondBox(const Detection& one, const Detection& rival) {
  return (IouOf(one.box, rival.box) > kSecondBoxIou ||
          SharedArea(one.box, rival.box) > kSecondBoxCover * AreaOf(one.box)) &&
         one.label == rival.label && !one.oriented_box;
}

// Student's t in place of a Gaussian, since detectors' boxes jump.
float CostOfDistance(float squared) { return std::log1p(squared / 4); }

Detection ScoreAndClass(const Detection& detection) {
  return {.score = detection.score, .class_id = detection.class_id, .label = detection.label};
}

void SortByScore(std::vector<TrackedDetection>& all) {
  const auto score = [](const TrackedDetection& one) { return one.detection.score; };
  if (std::ranges::is_sorted(all, std::greater(), score)) return;
  std::ranges::stable_sort(all, std::greater(), score);
}

}  // namespace

TrackedFrame Tracker::Update(double seconds, Size size, std::vector<Detection> wanted,
                             Observation seen) {
  Sightings sightings;
  sightings.reserve(seen.appearances.size());
  for (size_t i = 0; i < seen.appearances.size(); ++i) {
    const bool is_wanted = i < wanted.size();
    Detection& detection = is_wanted ? wanted[i] : seen.weak[i - wanted.size()];
    sightings.push_back({.detection = &detection,
                         .appearance = &seen.appearances[i],
                         .placement = Placement(detection.box),
                         .wanted = is_wanted,
                         .strong = is_wanted && detection.score > seen.least_start_score});
  }
  const bool first_frame = !last_seconds_;
  Advance(seconds, size, sightings, std::move(seen.thumbnail));

  MatchInRounds(sightings);
  for (Track& track : tracks_) {
    if (track.match == kUnmatched) {
      ++track.missed_frames;
    } else {
      Follow(track, sightings[track.match]);
    }
  }
  StartTracks(sightings);
  ConfirmTracks(sightings, first_frame);

  TrackedFrame frame;
  for (const Sighting& sighting : sightings) {
    const int64_t id = sighting.track == kUnmatched ? 0 : tracks_[sighting.track].id;
    if (id != 0 && (sighting.wanted || seen.reports_weak)) {
      frame.tracked.push_back({id, std::move(*sighting.detection)});
    } else if (id != 0) {
      tracks_[sighting.track].match = kUnmatched;  // So that it is reported as missed.
    } else if (sighting.wanted) {
      frame.untracked.push_back(std::move(*sighting.detection));
    }
  }
  for (size_t i = sightings.size(); i < wanted.size(); ++i) {
    frame.untracked.push_back(std::move(wanted[i]));
  }
  ForgetTracks();
  frame.missed = Missed();
  SortByScore(frame.tracked);
  SortByScore(frame.missed);
  return frame;
}

// Forgets the tracks whose time is up, and brings the others to where they are expected.
void Tracker::Advance(double seconds, Size size, const Sightings& sightings, Thumbnail thumbnail) {
  const double last_interval = interval_;
  if (last_seconds_ && seconds > *last_seconds_) interval_ = seconds - *last_seconds_;
  last_seconds_ = seconds;
  const double patience =
      std::max(options_.max_missed_seconds, kFewestIntervals * std::min(interval_, last_interval));
  std::erase_if(tracks_,
                [&](const Track& track) { return track.missed_seconds + interval_ > patience; });

  std::vector<Box> objects;
  for (const Sighting& sighting : sightings) {
    if (sighting.strong) objects.push_back(sighting.detection->box);
  }
  const Shift shift =
      tracks_.empty() ? Shift() : BackgroundShift(thumbnail_, thumbnail, size, objects);
  for (Track& track : tracks_) {
    if (size != size_) {
      track.filter.Scale(1.0F * size.width / size_.width, 1.0F * size.height / size_.height);
    }
    track.filter.Predict(static_cast<float>(std::min(interval_, kLongestStep)));
    track.filter.Move(shift.x, shift.y);
    track.missed_seconds += interval_;
    track.match = kUnmatched;
  }
  size_ = size;
  thumbnail_ = std::move(thumbnail);
}

float Tracker::Cost(const Track& track, const Sighting& sighting) {
  const BoxFilter& filter = track.filter;
  const Detection& detection = *sighting.detection;
  return kPositionWeight * CostOfDistance(filter.PositionDistance(sighting.placement)) +
         kSizeWeight * CostOfDistance(filter.SizeDistance(sighting.placement)) +
         kVaguenessWeight * filter.Vagueness() +
         kAppearanceWeight * track.appearance.DistanceTo(*sighting.appearance) +
         kOverlapWeight * (1 - IouOf(filter.box(), detection.box)) +
         kScoreWeight * (1 - detection.score) +
         (detection.label == track.last.label ? 0 : kOtherLabelCost);
}

// Each round is among the tracks and sightings that the earlier ones have left.
void Tracker::MatchInRounds(Sightings& sightings) {
  const auto confirmed = [](const Track& track) { return track.id != 0; };
  const auto unconfirmed = [](const Track& track) { return track.id == 0; };
  const auto recent = [](const Track& track) {
    return track.id != 0 && track.missed_frames <= kMostMissedBeforeWeak;
  };
  const auto just_seen = [](const Track& track) { return track.missed_frames == 0; };
  const auto cost_under = [](float limit) {
    return [limit](const Track& track, const Sighting& one) { return limit - Cost(track, one); };
  };
  const auto overlap = [](const Track& track, const Sighting& one) {
    const bool alike = one.detection->label == track.last.label;
    return alike ? IouOf(track.filter.box(), one.detection->box) - kRescueIou : 0;
  };
  Match({.strong = true, .takes = confirmed, .gain = cost_under(kStrongLimit)}, sightings);
  Match({.strong = false, .takes = recent, .gain = cost_under(kWeakLimit)}, sightings);
  // Colours can change at a stroke, as when a light comes on. Overlap alone then decides.
  Match({.strong = true, .takes = just_seen, .gain = overlap}, sightings);
  Match({.strong = true, .takes = unconfirmed, .gain = cost_under(kUnconfirmedLimit)}, sightings);
  Match({.strong = false, .takes = unconfirmed, .gain = cost_under(kWeakLimit)}, sightings);
}

void Tracker::Match(const Round& round, Sightings& sightings) {
  std::vector<int> free;
  for (int i = 0; i < std::ssize(sightings); ++i) {
    if (sightings[i].track == kUnmatched && sightings[i].strong == round.strong) free.push_back(i);
  }
  if (free.empty()) return;
  std::vector<std::vector<Candidate>> rows(tracks_.size());
  std::vector<std::pair<float, int>> near;
  for (size_t row = 0; row < tracks_.size(); ++row) {
    const Track& track = tracks_[row];
    if (track.match != kUnmatched || !round.takes(track)) continue;
    near.clear();
    for (const int column : free) {
      const float distance = track.filter.PositionDistance(sightings[column].placement);
      if (distance < kFarthestSquaredDistance) near.emplace_back(distance, column);
    }
    if (near.size() > kMostCandidates) {
      std::ranges::nth_element(near, near.begin() + kMostCandidates);
      near.resize(kMostCandidates);
    }
    for (const auto& [distance, column] : near) {
      const float gain = round.gain(track, sightings[column]);
      if (gain > 0) rows[row].push_back({column, gain});
    }
  }
  const std::vector<int> columns = BestMatching(rows, static_cast<int>(sightings.size()));
  for (int row = 0; row < std::ssize(tracks_); ++row) {
    if (columns[row] == kUnmatched) continue;
    tracks_[row].match = columns[row];
    sightings[columns[row]].track = row;
  }
}

void Tracker::Follow(Track& track, const Sighting& sighting) {
  const Detection& detection = *sighting.detection;
  track.filter.Correct(sighting.placement);
  track.last = ScoreAndClass(detection);
  track.missed_frames = 0;
  track.missed_seconds = 0;
  if (!sighting.strong) return;
  track.frames_averaged = std::min(track.frames_averaged + 1, kAppearanceFrames);
  track.appearance.Blend(*sighting.appearance, 1.0F / track.frames_averaged);
}

void Tracker::StartTracks(Sightings& sightings) {
  for (int i = 0; i < std::ssize(sightings); ++i) {
    Sighting& sighting = sightings[i];
    if (!sighting.strong || sighting.track != kUnmatched) continue;
    sighting.track = static_cast<int>(tracks_.size());
    tracks_.push_back({.filter = BoxFilter(sighting.placement),
                       .appearance = *sighting.appearance,
                       .last = ScoreAndClass(*sighting.detection),
                       .match = i});
  }
}

// Gives an id to each new track that has been seen well enough. The first frame has nothing to wait
// for.
void Tracker::ConfirmTracks(const Sightings& sightings, bool first_frame) {
  for (const Sighting& sighting : sightings) {
    if (!sighting.strong || tracks_[sighting.track].id != 0) continue;
    Track& track = tracks_[sighting.track];
    const bool second_box = std::ranges::any_of(sightings, [&](const Sighting& other) {
      return other.track != kUnmatched && tracks_[other.track].id != 0 &&
             LooksLikeSecondBox(*sighting.detection, *other.detection);
    });
    const float score = sighting.detection->score;
    track.evidence += second_box ? kSecondBoxEvidence * score : std::max(score, kLeastEvidence);
    if (track.evidence >= 1 || (first_frame && !second_box)) track.id = next_id_++;
  }
}

void Tracker::ForgetTracks() {
  std::erase_if(tracks_,
                [](const Track& track) { return track.id == 0 && track.missed_frames > 0; });
  if (tracks_.size() <= kMostTracks) return;
  std::ranges::stable_sort(tracks_, {}, &Track::missed_frames);
  tracks_.erase(tracks_.begin() + kMostTracks, tracks_.end());
}

std::vector<TrackedDetection> Tracker::Missed() const {
  std::vector<TrackedDetection> missed;
  for (const Track& track : tracks_) {
    if (track.id == 0 || track.match != kUnmatched) continue;
    const Box whole = track.filter.box();
    const Box box = {std::max(whole.x1, 0.0F), std::max(whole.y1, 0.0F),
                     std::min<float>(whole.x2, size_.width),
                     std::min<float>(whole.y2, size_.height)};
    const bool in_view = box.x1 < box.x2 && box.y1 < box.y2;
    if (!in_view) continue;
    missed.push_back({track.id, track.last});
    missed.back().detection.box = box;
  }
  return missed;
}

}  // namespace boxserve
