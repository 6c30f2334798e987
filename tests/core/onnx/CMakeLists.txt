# Runs single graphs for the Python tests, on the CPU or a simulated GPU.
add_executable(run_onnx run_onnx.cc)
set_target_properties(run_onnx PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests/bin)
target_compile_options(run_onnx PRIVATE -O0)
target_link_libraries(run_onnx PRIVATE
  boxserve_simulated_gpus boxserve_formats boxserve_kernels_emulated nlohmann_json::nlohmann_json)
add_dependencies(tests run_onnx)
