set(request_sources request_fuzzer.cc ${BOXSERVE_ROOT}server/grpc/bounded_parse.cc
  ${BOXSERVE_ROOT}server/http/query.cc ${BOXSERVE_ROOT}server/translate.cc ${BOXSERVE_ROOT}server/units.cc)

if(BOXSERVE_FUZZ)
  # run.sh instruments the whole build.
  add_executable(image_fuzzer image_fuzzer.cc)
  target_link_libraries(image_fuzzer PRIVATE boxserve_image boxserve_base -fsanitize=fuzzer)
  add_executable(request_fuzzer ${request_sources})
  target_link_libraries(request_fuzzer PRIVATE boxserve_engine boxserve_proto -fsanitize=fuzzer)
  add_executable(onnx_fuzzer onnx_fuzzer.cc)
  target_link_libraries(onnx_fuzzer PRIVATE boxserve_families -fsanitize=fuzzer)
else()
  # The ordinary build replays the corpus through the same code. image_test does so for images.
  boxserve_test(request_corpus_test SOURCES request_corpus_test.cc ${request_sources}
    LIBRARIES boxserve_engine boxserve_proto)
  boxserve_test(onnx_corpus_test SOURCES onnx_corpus_test.cc onnx_fuzzer.cc
    LIBRARIES boxserve_families)
  boxserve_compile_together(onnx_corpus_test onnx onnx_corpus_test.cc onnx_fuzzer.cc)
  set_tests_properties(request_corpus_test onnx_corpus_test PROPERTIES WORKING_DIRECTORY ${BOXSERVE_ROOT})
endif()
