#pragma once

#include <stop_token>
#include <string>
#include <vector>

#include "core/serving/cpu_fusions.h"

// Makes a model fast on the CPU, keeping only what is shown by value to change nothing.
namespace boxserve {

struct Tuned {
  Predictor portable;           // Plain operators in fp32: what a GPU's network is made from.
  Predictor cpu;                // Warm.
  Sample reference;             // What the untouched model gives for the first probe image.
  std::vector<Fusion> fusions;  // Those that make `cpu` of `portable`.
  Calibration own_scales;       // Of a file that was quantised statically.
  std::vector<std::string> notes;
};

// Throws FAILED_PRECONDITION if the untouched model does not run, or not twice alike.
Tuned Tune(const std::string& name, const Source& source, std::shared_ptr<const Family> family,
           const std::stop_token& stop);

// Returns the deviation of results in `precision` from the CPU's fp32, or throws FaultError if it
// is too large.
double RequireAgreement(Sample found, Sample expected, Precision precision);

// The largest batch up to `wanted` in which each image gets what it gets alone, with a sentence
// that says so.
struct BatchLimit {
  int size = 1;
  std::string note;
};
BatchLimit FindBatchLimit(const Predictor& predictor, int wanted, const std::stop_token& stop);

}  // namespace boxserve
