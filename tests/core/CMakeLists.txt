find_package(fmt REQUIRED)
find_package(yaml-cpp REQUIRED)

add_subdirectory(devices)
add_subdirectory(fusion)
add_subdirectory(image)
add_subdirectory(ladder)
add_subdirectory(ops)

boxserve_sources_of(engine_sources
  boxserve_engine boxserve_repository boxserve_scheduling boxserve_tiling)
set(cases engine/engine_test.cc scheduling/batcher_test.cc)
boxserve_test(engine_test SANITIZE thread SOURCES ${cases} ${engine_sources}
  LIBRARIES boxserve_api boxserve_image yaml-cpp::yaml-cpp)
boxserve_compile_together(engine_test engine ${engine_sources})
boxserve_compile_together(engine_test cases ${cases})

set(tested base/text.cc devices/cpu_budget.cc families/geometry.cc families/labels.cc families/probe.cc
  families/masks.cc repository/model_folder.cc repository/model_yaml.cc repository/text_file.cc
  tiling/merge.cc tiling/plan.cc)
list(TRANSFORM tested PREPEND ${BOXSERVE_ROOT}/core/)
set(cases families/geometry_test.cc repository/files_test.cc tiling/tiling_test.cc)
boxserve_test(model_files_test SANITIZE address,undefined SOURCES ${cases} ${tested}
  LIBRARIES fmt::fmt yaml-cpp::yaml-cpp)
boxserve_compile_together(model_files_test cases ${cases})
