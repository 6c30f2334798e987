find_package(fmt REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(yaml-cpp REQUIRED)

add_subdirectory(devices)
add_subdirectory(fusion)
add_subdirectory(image)
add_subdirectory(ladder)
add_subdirectory(onnx)
add_subdirectory(ops)
add_subdirectory(tracking)

boxserve_sources_of(engine_sources
  boxserve_engine boxserve_repository boxserve_scheduling boxserve_tiling)
set(cases engine/engine_test.cc engine/on_demand_test.cc engine/reload_test.cc engine/stall_test.cc
  scheduling/batcher_test.cc)
boxserve_test(engine_test SANITIZE thread SOURCES ${cases} ${engine_sources}
  LIBRARIES boxserve_settings boxserve_image boxserve_tracking OpenSSL::Crypto PkgConfig::ZIP_LIBRARY)
boxserve_compile_together(engine_test engine ${engine_sources})
boxserve_compile_together(engine_test cases ${cases})

set(tested base/text.cc devices/cpu_budget.cc families/geometry.cc families/labels.cc
  families/masks.cc families/yolo/oriented_nms.cc families/probe.cc repository/model_folder.cc
  tiling/merge.cc tiling/oriented.cc tiling/plan.cc)
list(TRANSFORM tested PREPEND ${BOXSERVE_ROOT}/core/)
boxserve_sources_of(settings_sources boxserve_settings)
set(cases families/geometry_test.cc repository/files_test.cc settings/labels_test.cc
  families/oriented_nms_test.cc tiling/oriented_test.cc tiling/tiling_test.cc)
boxserve_test(model_files_test SANITIZE address,undefined
  SOURCES ${cases} ${tested} ${settings_sources}
  LIBRARIES fmt::fmt nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp ${ICONV_LIBRARY} PkgConfig::ZIP_LIBRARY)
boxserve_compile_together(model_files_test settings ${settings_sources})
boxserve_compile_together(model_files_test cases ${cases})
