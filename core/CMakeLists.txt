find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)

# boxserve_layer(NAME SOURCES file... [USES layer...] [LIBRARIES target...])
# Defines boxserve_NAME, the one target of the folder core/NAME. Its sources compile as one unit.
function(boxserve_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES;LIBRARIES")
  list(TRANSFORM arg_USES PREPEND boxserve_)
  add_library(boxserve_${name} STATIC ${arg_SOURCES})
  boxserve_compile_together(boxserve_${name} ${name} ${arg_SOURCES})
  target_link_libraries(boxserve_${name} PUBLIC ${arg_USES} PRIVATE ${arg_LIBRARIES})
endfunction()

# at::parallel_for is inline OpenMP, and silently serial without the flag.
function(boxserve_use_openmp target)
  target_compile_options(${target} PRIVATE -fopenmp)
  target_link_options(${target} INTERFACE -fopenmp)
endfunction()

# From the bottom up: a folder includes only those before it. docs/architecture.md describes each.
add_subdirectory(base)
add_subdirectory(api)
add_subdirectory(image)
add_subdirectory(scheduling)
add_subdirectory(runtime)
add_subdirectory(fusion)
add_subdirectory(ops)
add_subdirectory(devices)
add_subdirectory(network)
add_subdirectory(formats)
add_subdirectory(families)
add_subdirectory(ladder)
add_subdirectory(serving)
add_subdirectory(settings)
add_subdirectory(repository)
add_subdirectory(calibration)
add_subdirectory(tiling)
add_subdirectory(tracking)
add_subdirectory(engine)

# Whatever links this must also link a definition of FindAccelerators, such as boxserve_accelerator.
add_library(boxserve_core INTERFACE)
target_link_libraries(boxserve_core INTERFACE boxserve_calibration boxserve_engine boxserve_serving)
