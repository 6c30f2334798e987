set(sources attention.cc convolution.cc int8_packing.cc int8_weights.cc layers.cc simd.cc)
add_library(boxserve_conv STATIC ${sources})
target_link_libraries(boxserve_conv PRIVATE boxserve_kernel_settings)

# Sanitizer builds compile these again.
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
set(BOXSERVE_CONV_SOURCES ${sources} CACHE INTERNAL "")
