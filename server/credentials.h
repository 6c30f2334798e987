#pragma once

#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "server/options.h"
#include "server/periodic.h"
#include "server/tls.h"
#include "server/token.h"

namespace boxserve {

// The certificates and the token in force. It follows their files, so that they rotate without a
// restart; files that cannot be used leave the previous ones in force. All methods are thread-safe.
class Credentials {
 public:
  // Throws if the files cannot be used.
  Credentials(const TlsOptions& tls, const std::filesystem::path& token_file);

  // For a new connection. Null without TLS.
  TlsContext tls() const;

  std::optional<Error> CheckToken(std::string_view authorization) const;

 private:
  // Files that are replaced together. Contents are compared, not times, since a swap of symbolic
  // links can bring an older time.
  class WatchedFiles {
   public:
    WatchedFiles(const char* name, std::vector<std::filesystem::path> paths);

    // Calls `load`, and logs how it went, once for each new content. That must first be seen twice
    // in a row, so that files are not taken while they are being written.
    void LoadIfChanged(const std::function<void()>& load);

   private:
    std::vector<std::string> ReadAll() const;

    const char* name_;
    std::vector<std::filesystem::path> paths_;
    std::vector<std::string> last_tried_;
    std::vector<std::string> last_seen_;
  };

  void LoadNewTls();
  void LoadNewToken();

  const TlsOptions tls_options_;
  const std::filesystem::path token_file_;
  WatchedFiles tls_files_;
  WatchedFiles token_files_;
  mutable std::mutex mutex_;
  TlsContext tls_;
  TokenCheck token_;
  std::optional<Periodic> watcher_;
};

}  // namespace boxserve
