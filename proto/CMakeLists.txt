find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/boxserve/v1/detection)
set(sources ${generated}.pb.cc ${generated}.grpc.pb.cc)
add_custom_command(
  OUTPUT ${sources} ${generated}.pb.h ${generated}.grpc.pb.h
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. --grpc_out=.
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> boxserve/v1/detection.proto
  DEPENDS boxserve/v1/detection.proto
  COMMENT "Generating the gRPC API")

# What clang-tidy needs before it can read the server.
add_custom_target(generated DEPENDS ${sources})
add_dependencies(generated generated_onnx)

add_library(boxserve_proto STATIC ${sources})
add_dependencies(boxserve_proto generated)
target_include_directories(boxserve_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(boxserve_proto PUBLIC gRPC::grpc++ protobuf::libprotobuf)
