#include "server/http/connection.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>

namespace boxserve::http {
namespace {

constexpr std::chrono::seconds kLongestLinger{1};

}  // namespace

Connection::Connection(int descriptor, const TlsContext& tls,
                       std::chrono::milliseconds client_timeout)
    : descriptor_(descriptor), client_timeout_(client_timeout), waiting_since_(Clock::now()) {
  if (!tls) return;
  ssl_ = NewTlsConnection(tls, TlsProtocol::kHttp1);
  SSL_set_fd(ssl_.get(), descriptor_);
  SSL_set_mode(ssl_.get(), SSL_MODE_ENABLE_PARTIAL_WRITE);
}

Connection::~Connection() { close(descriptor_); }

bool Connection::AwaitRequest() {
  if (reading_stopped_) return false;
  BeginClientsTurn();
  idle_ = true;
  if (closing_) return false;
  if (buffered_.empty()) {
    const bool decrypted_already = ssl_ && SSL_has_pending(ssl_.get()) == 1;
    if (!decrypted_already && !Wait(POLLIN, Clock::now() + kIdleTimeout)) return false;
    BeginClientsTurn();
    const ssize_t count = ReadUnbuffered(buffer_.data(), buffer_.size());  // Includes a handshake.
    if (count <= 0) return false;
    buffered_ = {buffer_.data(), static_cast<size_t>(count)};
  }
  idle_ = false;
  return true;
}

void Connection::BeginClientsTurn() {
  pace_ = Pace(kLeastProgressBytes, moved_bytes_, Clock::now());
  waiting_since_ = pace_.last_step();
}

ssize_t Connection::Read(char* bytes, size_t size) {
  if (buffered_.empty()) {
    if (size >= buffer_.size()) return ReadUnbuffered(bytes, size);
    const ssize_t count = ReadUnbuffered(buffer_.data(), buffer_.size());
    if (count <= 0) return count;
    buffered_ = {buffer_.data(), static_cast<size_t>(count)};
  }
  const size_t count = buffered_.copy(bytes, size);
  buffered_.remove_prefix(count);
  return static_cast<ssize_t>(count);
}

ssize_t Connection::ReadUnbuffered(char* bytes, size_t size) {
  while (!reading_stopped_) {
    const Attempt attempt = TryRead(bytes, size);
    if (attempt.wait_for == 0) {
      if (attempt.bytes == 0) reading_stopped_ = true;
      CountProgress(attempt.bytes);
      return attempt.bytes;
    }
    timed_out_ = !Wait(attempt.wait_for, pace_.last_step() + client_timeout_);
    if (timed_out_) reading_stopped_ = true;
  }
  return -1;
}

ssize_t Connection::Write(std::string_view bytes) {
  while (true) {
    const Attempt attempt = TryWrite(bytes);
    if (attempt.bytes > 0) {
      CountProgress(attempt.bytes);
      return attempt.bytes;
    }
    if (attempt.wait_for == 0 || !Wait(attempt.wait_for, pace_.last_step() + client_timeout_)) {
      reading_stopped_ = true;
      return -1;
    }
  }
}

// Closing a socket that has unread bytes resets it, which can destroy the reply on its way.
void Connection::Linger() {
  if (ssl_ && SSL_is_init_finished(ssl_.get()) == 1) SSL_shutdown(ssl_.get());
  if (idle_) return;
  shutdown(descriptor_, SHUT_WR);
  const Clock::time_point deadline = Clock::now() + kLongestLinger;
  while (Clock::now() < deadline && Wait(POLLIN, deadline)) {
    const ssize_t discarded = recv(descriptor_, buffer_.data(), buffer_.size(), 0);
    if (discarded <= 0) return;
  }
}

bool Connection::ClientHasGone() const {
  pollfd hung_up{.fd = descriptor_, .events = POLLRDHUP};
  return poll(&hung_up, 1, 0) > 0;
}

void Connection::StopReading() {
  reading_stopped_ = true;
  shutdown(descriptor_, SHUT_RD);  // Ends a wait.
}

void Connection::TakeNoMoreRequests() {
  closing_ = true;
  if (idle_) StopReading();
}

void Connection::Evict() const { shutdown(descriptor_, SHUT_RDWR); }

Connection::Attempt Connection::TryRead(char* bytes, size_t size) {
  if (ssl_) {
    ERR_clear_error();
    return TlsAttempt(SSL_read(ssl_.get(), bytes, std::min<size_t>(size, INT_MAX)));
  }
  const ssize_t count = recv(descriptor_, bytes, size, 0);
  if (count < 0 && errno == EAGAIN) return {.wait_for = POLLIN};
  return {.bytes = std::max<ssize_t>(count, 0)};
}

Connection::Attempt Connection::TryWrite(std::string_view bytes) {
  if (ssl_) {
    ERR_clear_error();
    return TlsAttempt(SSL_write(ssl_.get(), bytes.data(), std::min<size_t>(bytes.size(), INT_MAX)));
  }
  const ssize_t count = send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (count < 0 && errno == EAGAIN) return {.wait_for = POLLOUT};
  return {.bytes = std::max<ssize_t>(count, 0)};
}

Connection::Attempt Connection::TlsAttempt(int result) const {
  switch (SSL_get_error(ssl_.get(), result)) {
    case SSL_ERROR_NONE: return {.bytes = result};
    case SSL_ERROR_WANT_READ: return {.wait_for = POLLIN};
    case SSL_ERROR_WANT_WRITE: return {.wait_for = POLLOUT};
    default: return {};
  }
}

bool Connection::Wait(short events, Clock::time_point deadline) const {
  pollfd ready{.fd = descriptor_, .events = events};
  while (true) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    const int result = poll(&ready, 1, std::clamp<int64_t>(left.count(), 0, INT_MAX));
    if (result >= 0 || errno != EINTR) return result > 0;
  }
}

void Connection::CountProgress(ssize_t bytes) {
  moved_bytes_ += bytes;
  pace_.Update(moved_bytes_, Clock::now());
  waiting_since_ = pace_.last_step();
}

}  // namespace boxserve::http
