boxserve_layer(network
  SOURCES
    exported_operators.cc
    function_nodes.cc
    fuse/convolutions.cc
    fuse/fused_nodes.cc
    fuse/layer_packer.cc
    fuse/linear_layers.cc
    fuse/yolo_head.cc
    graph_nodes.cc
    interpreter.cc
    memory_cap.cc
    network.cc
    rewrite_constants.cc
    rewrite_precision.cc
    rewrite_taps.cc
  USES devices fusion ops LIBRARIES boxserve_conv)
boxserve_use_openmp(boxserve_network)
