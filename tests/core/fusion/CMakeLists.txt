# One program with the kernels' tests, so that the kernels are compiled under the sanitizers once.
boxserve_sources_of(fusion_sources boxserve_fusion)
set(kernel_cases attention_test.cc convolution_test.cc int8_test.cc)
list(TRANSFORM kernel_cases PREPEND ../../kernels/conv/)
boxserve_test(fusion_test
  SOURCES ${kernel_cases} program_test.cc sparse_head_test.cc ${BOXSERVE_CONV_SOURCES}
    ${fusion_sources}
  LIBRARIES boxserve_kernel_settings Threads::Threads
  SANITIZE address)
boxserve_compile_together(fusion_test kernel_cases ${kernel_cases})
