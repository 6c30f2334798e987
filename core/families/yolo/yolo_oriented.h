#pragma once

#include "core/families/geometry.h"
#include "core/families/tensors.h"

// Reads one image's part of the output of Ultralytics' OBB heads, on any device.
namespace boxserve {

// `head` is [4 + classes + 1, anchors]: centre, size, scores and angle. Only the anchors that pass
// `params.min_score` leave the device, and NMS runs on the CPU.
Found ReadOrientedAnchors(const at::Tensor& head, const DetectParams& params,
                          const Mapping& mapping);

// `rows` is [rows, 7]: centre, size, score, class and angle, with no need of NMS.
Found ReadOrientedRows(const at::Tensor& rows, const DetectParams& params, const Mapping& mapping);

}  // namespace boxserve
