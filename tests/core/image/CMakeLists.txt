# The decoders again, with sanitizers, which pass on to whatever links this.
get_target_property(sources boxserve_image SOURCES)
get_target_property(libraries boxserve_image LINK_LIBRARIES)
list(TRANSFORM sources PREPEND ${BOXSERVE_ROOT}core/image/)
add_library(boxserve_image_sanitized STATIC ${sources})
target_link_libraries(boxserve_image_sanitized PUBLIC ${libraries})
target_compile_options(boxserve_image_sanitized PUBLIC
  -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
target_link_options(boxserve_image_sanitized PUBLIC -fsanitize=address,undefined)

boxserve_test(image_test
  SOURCES decode_test.cc ${BOXSERVE_ROOT}tests/fuzz/image_fuzzer.cc ${BOXSERVE_ROOT}tests/fuzz/image_corpus_test.cc
  LIBRARIES boxserve_image_sanitized)
set_tests_properties(image_test PROPERTIES WORKING_DIRECTORY ${BOXSERVE_ROOT})

add_executable(decode-image decode_image.cc)
set_target_properties(decode-image PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests/bin)
target_link_libraries(decode-image PRIVATE boxserve_image_sanitized)
add_dependencies(tests decode-image)
