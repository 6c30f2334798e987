boxserve_layer(serving
  SOURCES device_set.cc gpu.cc gpu_replica.cc predictor.cc torch_model.cc torch_runtime.cc tuning.cc
  USES families ladder LIBRARIES ${CMAKE_DL_LIBS})
