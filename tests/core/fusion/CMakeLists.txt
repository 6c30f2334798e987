# One program with the kernels' tests, so that the kernels are compiled under the sanitizers once.
boxserve_sources_of(fusion_sources boxserve_fusion)
boxserve_test(fusion_test
  SOURCES ../../kernels/conv/convolution_test.cc program_test.cc sparse_head_test.cc
    ${BOXSERVE_CONV_SOURCES} ${fusion_sources}
  LIBRARIES boxserve_kernel_settings Threads::Threads
  SANITIZE address)
