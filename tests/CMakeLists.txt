# Tests compile a third sooner at -O1.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")

find_package(GTest REQUIRED)

add_custom_target(tests)
add_custom_target(benchmarks)

# boxserve_test(NAME SOURCES file... [LIBRARIES target...] [SANITIZE address,undefined|thread])
# One GoogleTest program, run by CTest. Only SOURCES are sanitized, so list the product's files
# that the test is about among them.
function(boxserve_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" SANITIZE "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests/bin)
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  if(arg_SANITIZE)
    target_compile_options(${name} PRIVATE
      -fsanitize=${arg_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
    target_link_options(${name} PRIVATE -fsanitize=${arg_SANITIZE})
  endif()
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES TIMEOUT 900)
  add_dependencies(tests ${name})
endfunction()

# Sets `variable` to the source files of some targets, so that a test can compile them sanitized.
function(boxserve_sources_of variable)
  foreach(target IN LISTS ARGN)
    get_target_property(sources ${target} SOURCES)
    get_target_property(folder ${target} SOURCE_DIR)
    list(TRANSFORM sources PREPEND ${folder}/)
    list(APPEND all ${sources})
  endforeach()
  set(${variable} ${all} PARENT_SCOPE)
endfunction()

add_subdirectory(support)
add_subdirectory(kernels)
add_subdirectory(core)
add_subdirectory(server)
add_subdirectory(fuzz)
add_subdirectory(gpu)
add_subdirectory(benchmarks)
add_subdirectory(clients)
add_subdirectory(deploy)
