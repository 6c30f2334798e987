#pragma once

#include "core/api/detection.h"

// The geometry that merging needs of oriented boxes.
namespace boxserve {

// The areas of two shapes, and of what they have in common.
struct Overlap {
  double first = 0, second = 0, shared = 0;
};

// Counts only what lies within `view`.
Overlap OverlapWithin(const Box& view, const OrientedBox& first, const OrientedBox& second);

// The smallest rectangle that holds both. Of the four angles that describe it, it has the one
// nearest to `first`'s.
OrientedBox Enclosing(const OrientedBox& first, const OrientedBox& second);

}  // namespace boxserve
