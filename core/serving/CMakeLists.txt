boxserve_layer(serving
  SOURCES
    cpu_executor.cc
    cpu_fusions.cc
    cpu_threads.cc
    device_set.cc
    gpu.cc
    gpu_executor.cc
    operator_placement.cc
    predictor.cc
    torch_model.cc
    torch_runtime.cc
    tuning.cc
  USES families ladder LIBRARIES ${CMAKE_DL_LIBS})
