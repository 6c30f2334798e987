find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(prometheus-cpp REQUIRED)
find_package(OpenCV REQUIRED COMPONENTS core imgproc imgcodecs)
# Not through its CMake package, which would turn on decompression of request bodies.
find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)

add_custom_command(OUTPUT grpc/health.pb.cc grpc/health.pb.h
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. grpc/health.proto
  DEPENDS grpc/health.proto)
add_library(boxserve_health_descriptor STATIC ${CMAKE_CURRENT_BINARY_DIR}/grpc/health.pb.cc)
target_include_directories(boxserve_health_descriptor PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(boxserve_health_descriptor PRIVATE -O0)
target_link_libraries(boxserve_health_descriptor PRIVATE protobuf::libprotobuf)

# Its header is included by its path from the root, as ours are.
set(inference_messages ${CMAKE_CURRENT_BINARY_DIR}/inference/inference.pb)
add_custom_command(OUTPUT ${inference_messages}.cc ${inference_messages}.h
  COMMAND protobuf::protoc -I ${BOXSERVE_ROOT} --cpp_out=${PROJECT_BINARY_DIR}
          server/inference/inference.proto
  DEPENDS inference/inference.proto)
add_custom_target(inference_generated DEPENDS ${inference_messages}.h)
add_dependencies(generated inference_generated)
add_library(boxserve_inference_proto STATIC ${inference_messages}.cc)
add_dependencies(boxserve_inference_proto inference_generated)
target_include_directories(boxserve_inference_proto SYSTEM PUBLIC ${PROJECT_BINARY_DIR})
target_compile_options(boxserve_inference_proto PRIVATE -O0)
target_link_libraries(boxserve_inference_proto PUBLIC protobuf::libprotobuf)

set(openapi_files ${CMAKE_CURRENT_SOURCE_DIR}/http/openapi.json ${CMAKE_CURRENT_BINARY_DIR}/detection.binpb)
add_custom_command(OUTPUT openapi_files.cc
  COMMAND protobuf::protoc -I ${BOXSERVE_ROOT}/proto --include_source_info
          --descriptor_set_out=detection.binpb boxserve/v1/detection.proto
  COMMAND ${CMAKE_COMMAND} "-DFILES=${openapi_files}" -DOUTPUT=openapi_files.cc
          -DHEADER=server/http/openapi.h -DFUNCTION=boxserve::http::OpenApiFiles
          -P ${CMAKE_CURRENT_SOURCE_DIR}/page/embed.cmake
  DEPENDS http/openapi.json ${BOXSERVE_ROOT}/proto/boxserve/v1/detection.proto page/embed.cmake
  VERBATIM)

add_subdirectory(page)

set(grpc
  grpc/bounded_parse.cc grpc/detect_calls.cc grpc/grpc_connection.cc grpc/grpc_port.cc
  grpc/grpc_server.cc grpc/http2_frames.cc grpc/http2_uploads.cc grpc/open_calls.cc
  grpc/tls_session.cc grpc/track_call.cc inference/grpc_service.cc track/frame_queue.cc
  track/turns.cc)
set(serving
  http/body.cc http/connection.cc http/listener.cc http/origin.cc http/query.cc http/replies.cc
  http/router.cc http/routes.cc address.cc credentials.cc files.cc log_queue.cc metrics.cc
  pipeline.cc process.cc serve.cc signals.cc tls.cc token.cc translate.cc units.cc upload_gate.cc)
set(formats
  http/cors.cc http/detect_body.cc http/form.cc http/json_body.cc http/openapi.cc
  inference/descriptions.cc inference/http_routes.cc inference/infer.cc inference/inputs.cc
  inference/json_messages.cc inference/names.cc inference/outputs.cc)
set(commands
  cli/calibrate.cc cli/contours.cc cli/label_files.cc
  cli/bench.cc cli/check.cc cli/describe.cc cli/detect.cc cli/detector.cc cli/flags.cc
  cli/grpc_client.cc cli/image_files.cc cli/table.cc cli/values.cc)

# main() is in the library, so that the tests can link it with simulated devices.
add_library(boxserve_server STATIC
  ${grpc} ${serving} ${formats} ${commands} main.cc cli/draw.cc http/protocol.cc
  ${CMAKE_CURRENT_BINARY_DIR}/openapi_files.cc)
boxserve_compile_together(boxserve_server grpc ${grpc})
boxserve_compile_together(boxserve_server serving ${serving})
boxserve_compile_together(boxserve_server formats ${formats})
boxserve_compile_together(boxserve_server commands ${commands})
# GCC takes a file that a unit includes for a header.
target_compile_options(boxserve_server PRIVATE -Wno-subobject-linkage)
target_include_directories(boxserve_server SYSTEM PRIVATE ${HTTPLIB_INCLUDE_DIR})
target_link_libraries(boxserve_server PUBLIC boxserve_core PRIVATE
  $<LINK_LIBRARY:WHOLE_ARCHIVE,boxserve_health_descriptor>
  boxserve_inference_proto absl::strings
  boxserve_page boxserve_proto gRPC::grpc++_reflection absl::log_initialize absl::log_globals
  absl::log_sink_registry OpenSSL::SSL CLI11::CLI11 nlohmann_json::nlohmann_json
  prometheus-cpp::core
  opencv_core opencv_imgproc opencv_imgcodecs)
target_compile_definitions(boxserve_server PRIVATE
  BOXSERVE_VERSION="${PROJECT_VERSION}" BOXSERVE_FLAVOR="$<IF:$<BOOL:${BOXSERVE_CUDA}>,cuda,cpu>")
# It only reads the command line, and compiles in half the time unoptimised.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)

# CMake wants a source file in every program.
file(CONFIGURE OUTPUT empty.cc CONTENT "")
add_executable(boxserve ${CMAKE_CURRENT_BINARY_DIR}/empty.cc)
# The core calls the accelerator backend, so it must come first.
target_link_libraries(boxserve PRIVATE boxserve_server boxserve_core boxserve_accelerator)
