#pragma once

#include "core/formats/source.h"

namespace boxserve {

// Adds what a graph shows of oriented boxes: whether it predicts angles, and the thresholds of NMS
// that is written as a matrix. Call it last, since such a matrix's comparison passes for a score's.
void ReadOrientedFacts(const GraphPtr& graph, GraphFacts& facts);

}  // namespace boxserve
