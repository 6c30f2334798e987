# What check_operators.py loads.
add_library(boxserve_bridge MODULE bridge.cc)
set_target_properties(boxserve_bridge PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests/lib)
target_link_libraries(boxserve_bridge PRIVATE boxserve_core boxserve_accelerator)
add_dependencies(tests boxserve_bridge)
