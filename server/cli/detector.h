#pragma once

#include <functional>
#include <future>
#include <memory>
#include <string>

#include "server/cli/commands.h"
#include "server/translate.h"

namespace boxserve::cli {

// Runs images on a server or in this process.
class Detector {
 public:
  // Throws if the model cannot be used, so that this is said once and not for every image.
  static std::unique_ptr<Detector> Open(const Target& target, const Query& query);

  virtual ~Detector() = default;

  // The query's request for the bytes of an image file.
  std::shared_ptr<const v1::DetectRequest> RequestFor(std::string image) const;

  // Describes the query's model, which a server that loads on demand is first made to load. Throws.
  v1::Model LoadedModel();

  void AskForMasks() { blank_.set_with_masks(true); }

  virtual v1::Model GetModel(const std::string& name) = 0;  // Throws.

  // Calls `done` exactly once, on any thread. Wait for that before destroying the detector.
  virtual void Detect(std::shared_ptr<const v1::DetectRequest> request,
                      std::function<void(Reply)> done) = 0;

 private:
  v1::DetectRequest blank_;
};

class Connection : public Detector {
 public:
  // Throws the server's error, or UNAVAILABLE with how to reach one.
  virtual v1::ListModelsResponse ListModels() = 0;
};

// Connects at the first call. Throws if the token or the certificates cannot be read.
std::unique_ptr<Connection> ConnectToServer(const Target& target);

std::future<Reply> Send(Detector& detector, std::shared_ptr<const v1::DetectRequest> request);

}  // namespace boxserve::cli
