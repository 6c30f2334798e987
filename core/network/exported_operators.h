#pragma once

namespace boxserve {

// Registers our operators with LibTorch as boxserve::NAME. An explicit call, because a linker drops
// static registrations that nothing refers to. Safe to repeat.
void RegisterOperators();

// The same, and also under the torchvision:: and _caffe2:: names that exported models call. Not
// for a process that loads torchvision's own library.
void RegisterExportedOperators();

}  // namespace boxserve
