# The server, with simulated GPUs in place of boxserve_accelerator.
add_library(boxserve_simulated_gpus OBJECT arithmetic.cc backend.cc gpu.cc)
boxserve_compile_together(boxserve_simulated_gpus all arithmetic.cc backend.cc gpu.cc)
target_link_libraries(boxserve_simulated_gpus PUBLIC boxserve::torch boxserve_devices)

add_executable(boxserve-simulated accelerator.cc)
set_target_properties(boxserve-simulated PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests/bin)
target_link_libraries(boxserve-simulated PRIVATE
  boxserve_simulated_gpus boxserve_server boxserve_ops boxserve_kernels_emulated)
add_dependencies(tests boxserve-simulated)
