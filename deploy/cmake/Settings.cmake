# Compiler settings shared by every target.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)

# The few files that gain from -O3 ask for it.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

cmake_path(SET BOXSERVE_ROOT NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../..)
include_directories(${BOXSERVE_ROOT})
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Werror=switch;-Wno-missing-field-initializers>")
add_link_options(LINKER:--as-needed)

find_package(Threads REQUIRED)

# boxserve_compile_together(TARGET GROUP file...)
# Compiles some of a target's files as one unit. Most of a file's time goes into the headers of
# LibTorch, gRPC or the standard library, which a unit parses once. File-local names must differ.
function(boxserve_compile_together target group)
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ON UNITY_BUILD_MODE GROUP UNITY_BUILD_RELOCATABLE ON)
  set_source_files_properties(${ARGN} PROPERTIES UNITY_GROUP ${group})
endfunction()
