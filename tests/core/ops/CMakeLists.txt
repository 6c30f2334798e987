# The operators as a library that Python loads beside torchvision.
add_library(boxserve_operators MODULE library.cc)
set_target_properties(boxserve_operators PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests/lib)
target_link_libraries(boxserve_operators PRIVATE boxserve_network boxserve_kernels_emulated)
add_dependencies(tests boxserve_operators)
