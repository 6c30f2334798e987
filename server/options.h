#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/api/options.h"
#include "server/address.h"

// The settings of `boxserve serve`. server/cli/flags.cc describes each.
namespace boxserve {

struct TlsOptions {
  std::filesystem::path certificate;
  std::filesystem::path key;
  std::filesystem::path peer_ca;  // Signs the other end's certificate.
};

enum class Liveness { kProcess, kGpu };

struct ServeOptions {
  EngineOptions engine = {.models = "models"};

  Address grpc = {"127.0.0.1", 50051};
  std::optional<Address> http = Address{"127.0.0.1", 8051};
  std::optional<Address> metrics = Address{"127.0.0.1", 9051};

  int64_t max_request_bytes = int64_t{64} << 20;
  int64_t max_upload_bytes = int64_t{256} << 20;
  std::chrono::milliseconds client_timeout = std::chrono::seconds(30);
  int max_streams = 256;
  int stream_window = 4;
  std::chrono::milliseconds max_connection_age = std::chrono::minutes(5);

  TlsOptions tls;
  std::filesystem::path token_file;
  std::vector<std::string> allowed_hosts;
  std::vector<std::string> allowed_origins;

  Liveness liveness = Liveness::kProcess;
  std::chrono::milliseconds shutdown_delay{0};
  bool log_requests = false;
};

}  // namespace boxserve
