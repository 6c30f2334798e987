cmake_minimum_required(VERSION 3.25)
project(boxserve VERSION 0.2.0 LANGUAGES C CXX)

option(BOXSERVE_CUDA "Build the CUDA kernels and link LibTorch's CUDA backend" OFF)
option(BOXSERVE_AVIF "Decode AVIF images, which links libavif and its AV1 codecs" ON)
option(BOXSERVE_DRAW "Offer `detect --draw`, which links OpenCV" ON)
option(BOXSERVE_TESTS "Define the tests and benchmarks" OFF)

include(deploy/cmake/Settings.cmake)
include(deploy/cmake/LibTorch.cmake)

add_subdirectory(kernels)
add_subdirectory(core)
add_subdirectory(proto)
add_subdirectory(server)

# Nothing else calls OpenCV, so the linker then drops it.
if(NOT BOXSERVE_DRAW)
  target_compile_definitions(boxserve_server PRIVATE BOXSERVE_WITHOUT_DRAW)
endif()

include(deploy/cmake/Install.cmake)

if(BOXSERVE_TESTS)
  enable_testing()
  add_subdirectory(tests EXCLUDE_FROM_ALL)
endif()
