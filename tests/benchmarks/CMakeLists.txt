add_dependencies(benchmarks boxserve_operators)

add_executable(tracker_benchmark EXCLUDE_FROM_ALL tracker.cc)
set_target_properties(tracker_benchmark PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests/bin)
target_link_libraries(tracker_benchmark PRIVATE boxserve_tracking)
