boxserve_layer(fusion SOURCES arena.cc program.cc yolo_head.cc LIBRARIES boxserve_conv)
