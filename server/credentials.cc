#include "server/credentials.h"

#include <utility>

#include "core/base/log.h"
#include "core/base/text.h"
#include "server/files.h"

namespace boxserve {
namespace {

constexpr std::chrono::milliseconds kCredentialPollInterval{500};

}  // namespace

Credentials::WatchedFiles::WatchedFiles(const char* name, std::vector<std::filesystem::path> paths)
    : name_(name), paths_(std::move(paths)) {
  // A pipe, as in `--token-file <(...)`, can be read only once.
  std::erase_if(paths_, [](const std::filesystem::path& path) {
    std::error_code ignored;
    return !std::filesystem::is_regular_file(path, ignored);
  });
  last_tried_ = last_seen_ = ReadAll();
}

void Credentials::WatchedFiles::LoadIfChanged(const std::function<void()>& load) {
  const std::vector<std::string> previous = std::exchange(last_seen_, ReadAll());
  if (last_seen_ != previous || last_seen_ == last_tried_) return;
  last_tried_ = last_seen_;
  try {
    load();
    log::Write(log::Level::kInfo, "rotated", {{"credential", name_}});
  } catch (const Error& error) {
    log::Write(log::Level::kWarning, "cannot rotate; the previous one stays in force",
               {{"credential", name_}, {"error", error.what()}});
  }
}

std::vector<std::string> Credentials::WatchedFiles::ReadAll() const {
  std::vector<std::string> contents;
  for (const std::filesystem::path& path : paths_) {
    try {
      contents.push_back(ReadFile(path));
    } catch (const Error& error) {
      contents.emplace_back(error.what());  // A change like any other; loading will report it.
    }
  }
  return contents;
}

Credentials::Credentials(const TlsOptions& tls, const std::filesystem::path& token_file)
    : tls_options_(tls),
      token_file_(token_file),
      tls_files_("tls", {tls.certificate, tls.key, tls.peer_ca}),
      token_files_("token", {token_file}),
      tls_(LoadTls(tls)),
      token_(token_file) {
  if (!tls_ && token_file.empty()) return;
  watcher_.emplace(kCredentialPollInterval, [this] {
    tls_files_.LoadIfChanged([this] { LoadNewTls(); });
    token_files_.LoadIfChanged([this] { LoadNewToken(); });
  });
}

TlsContext Credentials::tls() const {
  const std::lock_guard lock(mutex_);
  return tls_;
}

std::optional<Error> Credentials::CheckToken(std::string_view authorization) const {
  std::unique_lock lock(mutex_);
  const TokenCheck token = token_;
  lock.unlock();
  return token.Refusal(authorization);
}

void Credentials::LoadNewTls() {
  TlsContext loaded = LoadTls(tls_options_);
  if (HasExpired(loaded) && !HasExpired(tls())) {
    throw Error(Code::kInvalidArgument, "--tls-cert '{}' has expired. Issue a new one.",
                Printable(tls_options_.certificate.string()));
  }
  const std::lock_guard lock(mutex_);
  tls_ = std::move(loaded);
}

void Credentials::LoadNewToken() {
  const TokenCheck loaded(token_file_);
  const std::lock_guard lock(mutex_);
  token_ = loaded;
}

}  // namespace boxserve
