# Never built here: test_install.py builds these against the installed package. The target gives
# clang-tidy their flags.
add_library(consumer_sources OBJECT consumer/use_core.cc consumer/use_kernels.cc)
target_link_libraries(consumer_sources PRIVATE boxserve_engine)
target_include_directories(consumer_sources PRIVATE ${BOXSERVE_FORWARDING_DIR})
