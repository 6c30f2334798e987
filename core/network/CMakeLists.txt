boxserve_layer(network
  SOURCES
    exported_operators.cc
    function_nodes.cc
    fuse_convolutions.cc
    fuse_yolo_head.cc
    fused_nodes.cc
    graph_nodes.cc
    interpreter.cc
    memory_cap.cc
    network.cc
    rewrite_constants.cc
    rewrite_precision.cc
    rewrite_taps.cc
  USES devices fusion ops LIBRARIES boxserve_conv)
boxserve_use_openmp(boxserve_network)
