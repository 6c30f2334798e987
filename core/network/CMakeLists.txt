boxserve_layer(network
  SOURCES fuse_convolutions.cc fuse_yolo_head.cc graph_rewrites.cc network.cc
  USES devices fusion ops LIBRARIES boxserve_conv)
boxserve_use_openmp(boxserve_network)
