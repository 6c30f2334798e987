find_package(PkgConfig REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
pkg_check_modules(ZIP_LIBRARY REQUIRED IMPORTED_TARGET GLOBAL libzip)

set(messages ${CMAKE_CURRENT_BINARY_DIR}/onnx/model.pb)
add_custom_command(OUTPUT ${messages}.cc ${messages}.h
  COMMAND protobuf::protoc -I ${BOXSERVE_ROOT} --cpp_out=${PROJECT_BINARY_DIR}
          core/formats/onnx/model.proto
  DEPENDS onnx/model.proto)
add_custom_target(generated_onnx DEPENDS ${messages}.h)

set(onnx_operators detection.cc elementwise.cc indexing.cc linear.cc operator.cc quantising.cc
  reducing.cc resampling.cc shapes.cc windows.cc)
list(TRANSFORM onnx_operators PREPEND onnx/operators/)

boxserve_layer(formats
  SOURCES
    metadata.cc
    model_file.cc
    source.cc
    onnx/description.cc
    onnx/external_data.cc
    onnx/graph_writer.cc
    onnx/head_facts.cc
    onnx/lowering.cc
    onnx/model.cc
    onnx/onnx_file.cc
    onnx/order.cc
    onnx/python_literal.cc
    onnx/quantisation.cc
    onnx/quantised_operators.cc
    onnx/reader.cc
    onnx/wire.cc
    torchscript/archive.cc
    torchscript/oriented_facts.cc
    torchscript/script_facts.cc
    torchscript/script_file.cc
  USES network LIBRARIES nlohmann_json::nlohmann_json PkgConfig::ZIP_LIBRARY protobuf::libprotobuf)
target_sources(boxserve_formats PRIVATE ${onnx_operators} ${messages}.cc)
boxserve_compile_together(boxserve_formats onnx_operators ${onnx_operators})
target_include_directories(boxserve_formats SYSTEM PRIVATE ${PROJECT_BINARY_DIR})
add_dependencies(boxserve_formats generated_onnx)
# This code runs while a model loads, or only calls LibTorch, and compiles much sooner this way.
target_compile_options(boxserve_formats PRIVATE -O1)
