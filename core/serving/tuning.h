#pragma once

#include <string>
#include <vector>

#include "core/serving/predictor.h"

// Makes a model fast on the CPU, keeping only what is shown by value to change nothing.
namespace boxserve {

struct Tuned {
  Predictor portable;  // Plain operators in fp32: what a GPU's replica is made from.
  Predictor cpu;       // Warm.
  Evidence reference;  // What the untouched model gives for the probe picture.
  std::vector<std::string> notes;
};

// Throws FAILED_PRECONDITION if the untouched model does not run.
Tuned Tune(const std::string& name, const ScriptFile& file, std::shared_ptr<const Family> family);

// The largest batch up to `wanted` in which each picture gets what it gets alone, with a sentence
// that says so.
struct BatchLimit {
  int size = 1;
  std::string note;
};
BatchLimit FindBatchLimit(const Predictor& predictor, int wanted);

}  // namespace boxserve
