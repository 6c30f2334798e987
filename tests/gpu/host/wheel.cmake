# Given as CMAKE_PROJECT_INCLUDE, has the whole project build against the LibTorch in WHEEL, which is
# the folder of pip's torch package.

# The wheel also holds headers of fmt and protobuf, which must not hide those that we link.
set(wheel_headers ${CMAKE_BINARY_DIR}/wheel-headers)
file(MAKE_DIRECTORY ${wheel_headers})
foreach(folder ATen c10 caffe2 torch)
  file(CREATE_LINK ${WHEEL}/include/${folder} ${wheel_headers}/${folder} SYMBOLIC)
endforeach()

# Ahead of the environment's folders, which hold another LibTorch.
include_directories(BEFORE SYSTEM ${wheel_headers} ${wheel_headers}/torch/csrc/api/include)
list(PREPEND CMAKE_INCLUDE_PATH ${wheel_headers})
list(PREPEND CMAKE_LIBRARY_PATH ${WHEEL}/lib)

# Unlike an RPATH, a RUNPATH gives way to LD_LIBRARY_PATH, which names the wheel on the GPU host.
add_link_options(LINKER:--enable-new-dtags)
