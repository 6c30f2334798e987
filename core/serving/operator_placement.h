#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "core/serving/gpu.h"

namespace boxserve {

// The operators of one model that have run on the CPU in place of one GPU. Thread-safe.
class MovedOperatorList {
 public:
  void Add(const Fallback& step);
  std::vector<Fallback> steps() const;

 private:
  mutable std::mutex mutex_;
  std::vector<Fallback> steps_;
};

// Governs our operators for one batch on a GPU, and records which of them moved to the CPU.
class BatchPlacement final : public ops::Placement {
 public:
  // Unless `allowed`, an operator that has to move throws the policy's refusal.
  BatchPlacement(Gpu& gpu, bool allowed, std::shared_ptr<MovedOperatorList> of_model)
      : gpu_(gpu), allowed_(allowed), of_model_(std::move(of_model)) {}

  bool MovesToCpu(ops::Op op) override;
  bool Recovers(ops::Op op, const std::exception& error) override;

  const std::vector<Fallback>& moved() const { return moved_; }

 private:
  void Use(const Fallback& step);

  Gpu& gpu_;
  const bool allowed_;
  const std::shared_ptr<MovedOperatorList> of_model_;
  std::vector<Fallback> moved_;
};

}  // namespace boxserve
