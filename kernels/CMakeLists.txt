find_library(HWY_LIBRARY hwy REQUIRED)
find_library(HWY_CONTRIB_LIBRARY hwy_contrib REQUIRED)
find_path(HWY_INCLUDE_DIR hwy/highway.h REQUIRED)

# What any build of the kernels' sources needs. Fused multiply-add stays off, so that every device
# computes the same IoU. Other SIMD targets would add compile time and no speed.
add_library(boxserve_kernel_settings INTERFACE)
target_compile_options(boxserve_kernel_settings INTERFACE -ffp-contract=off)
target_compile_definitions(boxserve_kernel_settings INTERFACE
  "HWY_DISABLED_TARGETS=(~(HWY_SSE2|HWY_AVX2|HWY_AVX3))")
# The environment lies inside the checkout, and CMake refuses to export such a path.
target_include_directories(boxserve_kernel_settings SYSTEM INTERFACE
  $<BUILD_INTERFACE:${HWY_INCLUDE_DIR}>)
target_link_libraries(boxserve_kernel_settings INTERFACE ${HWY_CONTRIB_LIBRARY} ${HWY_LIBRARY})

add_library(boxserve_kernels STATIC
  cpu/kernels.cc cpu/letterbox.cc cpu/roi_align.cc cpu/selection.cc)
target_compile_options(boxserve_kernels PRIVATE -fpeel-loops)
target_link_libraries(boxserve_kernels PRIVATE boxserve_kernel_settings)

add_subdirectory(conv)

if(BOXSERVE_CUDA)
  # Those of conda-forge's LibTorch 2.10, with PTX of the last for GPUs yet to come.
  set(BOXSERVE_CUDA_ARCHITECTURES
    50-real 60-real 70-real 75-real 80-real 86-real 90-real 100-real 120
    CACHE STRING "The GPU architectures to compile the kernels for")
  set(CMAKE_CUDA_ARCHITECTURES ${BOXSERVE_CUDA_ARCHITECTURES})
  set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
  string(APPEND CMAKE_CUDA_FLAGS " -Wno-deprecated-gpu-targets")
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_EXTENSIONS OFF)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # CMake knows this only from 3.25.2 on.

  add_library(boxserve_kernels_cuda STATIC cuda/kernels.cu cuda/rank.cu cuda/suppress.cu)
  # A register spill on any architecture fails the build.
  target_compile_options(boxserve_kernels_cuda PRIVATE
    --extended-lambda --fmad=false --Werror=all-warnings
    --ptxas-options=--warn-on-spills,--warning-as-error)
  # Shared, so that LibTorch and these kernels have one runtime and one last error.
  target_link_libraries(boxserve_kernels_cuda PUBLIC CUDA::cudart)
endif()
