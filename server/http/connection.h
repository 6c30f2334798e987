#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <chrono>
#include <string_view>

#include "server/pace.h"
#include "server/tls.h"

namespace boxserve::http {

// How long a connection is kept with no request on it.
inline constexpr std::chrono::seconds kIdleTimeout{5};

// One client's socket, with or without TLS, on which no wait is endless: each stage of a request
// fails once the client falls below the least rate. One thread uses it, except where noted.
class Connection {
 public:
  using Clock = std::chrono::steady_clock;

  // Owns `descriptor`, which must be non-blocking. `tls` is null for plain text.
  Connection(int descriptor, const TlsContext& tls, std::chrono::milliseconds client_timeout);
  Connection(const Connection&) = delete;
  ~Connection();

  // Waits for the first byte of a request. False if the connection should be closed instead.
  bool AwaitRequest();

  // It is the client's turn, with a fresh timeout; or the server's, with none.
  void BeginClientsTurn();
  void BeginServersTurn() { waiting_since_ = Clock::time_point::max(); }

  // As read(2) and write(2). After one read has failed, all do.
  ssize_t Read(char* bytes, size_t size);
  ssize_t Write(std::string_view bytes);

  // Ends the connection in such a way that a client which is still sending gets its reply.
  void Linger();

  bool timed_out() const { return timed_out_; }
  bool ClientHasGone() const;

  // These are for any thread.
  Clock::time_point waiting_since() const { return waiting_since_; }  // For the client.
  void StopReading();
  void TakeNoMoreRequests();
  void Evict() const;

 private:
  // Of one attempt that does not wait. With no bytes and nothing to wait for, the end has come.
  struct Attempt {
    ssize_t bytes = 0;
    short wait_for = 0;
  };

  Attempt TryRead(char* bytes, size_t size);
  Attempt TryWrite(std::string_view bytes);
  Attempt TlsAttempt(int result) const;
  ssize_t ReadUnbuffered(char* bytes, size_t size);
  bool Wait(short events, Clock::time_point deadline) const;
  void CountProgress(ssize_t bytes);

  const int descriptor_;
  const std::chrono::milliseconds client_timeout_;
  TlsConnection ssl_{nullptr, nullptr};
  std::array<char, 4096> buffer_{};
  std::string_view buffered_;
  int64_t moved_bytes_ = 0;
  Pace pace_;
  bool timed_out_ = false;
  std::atomic<Clock::time_point> waiting_since_;
  std::atomic<bool> reading_stopped_ = false;
  std::atomic<bool> idle_ = false;
  std::atomic<bool> closing_ = false;
};

}  // namespace boxserve::http
