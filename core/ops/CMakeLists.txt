boxserve_layer(ops SOURCES caffe2.cc call.cc detection.cc self_test.cc USES api kernels)
target_link_libraries(boxserve_ops PUBLIC boxserve::torch)
boxserve_use_openmp(boxserve_ops)
