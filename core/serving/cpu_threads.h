#pragma once

namespace boxserve {

// Sets how many threads LibTorch uses for the work that the calling thread gives it.
void UseCores(int cores);

}  // namespace boxserve
