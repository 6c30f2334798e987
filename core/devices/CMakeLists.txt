boxserve_layer(devices SOURCES capability.cc classify_fault.cc cpu_budget.cc driver.cc USES api)

# FindAccelerators is a library of its own, so that the tests can link simulated GPUs in its place.
if(BOXSERVE_CUDA)
  find_package(CUDAToolkit REQUIRED)
  find_library(TORCH_CUDA_LIBRARY torch_cuda REQUIRED)
  find_library(TORCH_C10_CUDA_LIBRARY c10_cuda REQUIRED)
  add_library(boxserve_backend STATIC cuda_accelerator.cc)
  # Nothing names a symbol of libtorch_cuda, which registers its kernels as it loads. The linker
  # would drop it, and no model could run on a GPU.
  target_link_libraries(boxserve_backend PUBLIC
    boxserve_devices boxserve_ops boxserve_kernels_cuda CUDA::cudart ${TORCH_C10_CUDA_LIBRARY}
    "-Wl,--push-state,--no-as-needed,${TORCH_CUDA_LIBRARY},--pop-state")
else()
  add_library(boxserve_backend STATIC no_accelerator.cc)
  target_link_libraries(boxserve_backend PUBLIC boxserve_devices boxserve::torch)
endif()

# Linked whole, so that its place among the libraries does not matter.
add_library(boxserve_accelerator INTERFACE)
target_link_libraries(boxserve_accelerator INTERFACE
  $<LINK_LIBRARY:WHOLE_ARCHIVE,$<TARGET_NAME:boxserve_backend>>)
