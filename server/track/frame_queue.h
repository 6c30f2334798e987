#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "server/owned_request.h"
#include "server/track/turns.h"

namespace boxserve {

// The frames of one Track call, from their arrival until each is served or skipped. It decides
// which runs when, and knows no transport, engine or clock.
//
// A live call has one frame running and one waiting, whose place a newer frame takes. So its delay
// is bounded, and every camera gets one frame in each round. Any other call runs all of its frames.
// A frame that meets overload waits and runs again, since the client could not send it in order.
//
// Thread-safe. Make it with std::make_shared.
class FrameQueue : public std::enable_shared_from_this<FrameQueue> {
 public:
  // Never called under the queue's lock. A frame ends in exactly one Complete or Skip.
  class Host {
   public:
    virtual ~Host() = default;
    virtual void Run(uint64_t number, OwnedRequest frame, std::function<void(Outcome)> done) = 0;
    virtual void After(std::chrono::milliseconds delay, std::function<void()> resume) = 0;
    virtual void Complete(uint64_t number, Outcome outcome) = 0;
    virtual void Skip(uint64_t number, std::string request_id) = 0;
    virtual Outcome Refuse(Error error, const std::string& request_id) = 0;
  };

  // `host` must live until every frame has ended.
  FrameQueue(Host& host, std::shared_ptr<Turns> turns, bool live)
      : host_(host), turns_(std::move(turns)), live_(live) {}

  // A higher number is a newer frame.
  void Push(uint64_t number, OwnedRequest frame);

 private:
  using Frames = std::map<uint64_t, OwnedRequest>;

  void Advance();
  void RunNext(const std::string& model);
  void OnOutcome(uint64_t number, const OwnedRequest& frame, const std::string& model,
                 Outcome outcome);

  Host& host_;
  const std::shared_ptr<Turns> turns_;
  const bool live_;
  std::mutex mutex_;
  Frames waiting_;
  int running_ = 0;
  bool asking_ = false;  // For one turn at a time, so that calls alternate.
};

}  // namespace boxserve
