boxserve_layer(fusion SOURCES arena.cc program.cc sparse_head.cc LIBRARIES boxserve_conv)
