#pragma once

#include "core/families/tensors.h"
#include "core/families/yolo/yolo_head.h"

namespace boxserve {

// Fills in what `output`, for a grey image of `head.input_size`, shows of the head. Many detectors
// give tensors of a YOLO's shapes, so this goes by what is in them too, and by what the file was
// built from. Throws FAILED_PRECONDITION unless that settles how the model is fed and read.
void ReadYoloLayout(const Source& source, const ModelConfig& config, bool named,
                    const c10::IValue& output, YoloHead& head);

}  // namespace boxserve
