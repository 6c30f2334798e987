boxserve_layer(fusion SOURCES arena.cc program.cc program_passes.cc sparse_head.cc LIBRARIES boxserve_conv)
