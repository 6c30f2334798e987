# What `cmake --install` lays out. The component "server" is the program; "development" is what
# find_package(boxserve) needs for boxserve::kernels and boxserve::core.
include(CMakePackageConfigHelpers)

set(package_dir lib/cmake/boxserve)

# Libraries beside the program win over those it was built with. It is linked that way at once:
# CMake would otherwise reserve the room with empty entries, which mean the working directory.
set_target_properties(boxserve PROPERTIES
  INSTALL_RPATH "$ORIGIN/../lib" INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS boxserve COMPONENT server)
install(FILES LICENSE DESTINATION share/doc/boxserve COMPONENT server)
install(DIRECTORY proto/boxserve DESTINATION share/boxserve/proto COMPONENT server)

# Exports `target` as boxserve::NAME, and the targets of ours that it links as boxserve::part_*.
function(boxserve_export export_set target name)
  get_target_property(exported ${target} EXPORT_NAME)
  if(exported)
    return()
  endif()
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS ${target} EXPORT ${export_set}
    ARCHIVE DESTINATION lib COMPONENT development
    INCLUDES DESTINATION include/boxserve)
  target_compile_features(${target} INTERFACE cxx_std_20)

  get_target_property(links ${target} INTERFACE_LINK_LIBRARIES)
  string(REGEX MATCHALL "boxserve_[a-z0-9_]+" parts "${links}")
  foreach(part IN LISTS parts)
    if(TARGET ${part})
      string(REPLACE boxserve_ part_ part_name ${part})
      boxserve_export(${export_set} ${part} ${part_name})
    endif()
  endforeach()
endfunction()

boxserve_export(kernels boxserve_kernels kernels)
if(BOXSERVE_CUDA)
  boxserve_export(kernels boxserve_kernels_cuda kernels_cuda)
endif()

# The tests link boxserve_core with simulated devices; everyone else wants the real ones.
add_library(boxserve_core_with_devices INTERFACE)
target_link_libraries(boxserve_core_with_devices INTERFACE boxserve_core boxserve_accelerator)
boxserve_export(core boxserve_core_with_devices core)

foreach(layer kernels core)
  install(EXPORT ${layer} NAMESPACE boxserve:: DESTINATION ${package_dir} COMPONENT development)
  install(DIRECTORY ${layer} DESTINATION include/boxserve COMPONENT development
    FILES_MATCHING PATTERN *.h PATTERN *.cuh)
endforeach()

include(${CMAKE_CURRENT_LIST_DIR}/ForwardingHeaders.cmake)
install(DIRECTORY ${BOXSERVE_FORWARDING_DIR}/ DESTINATION include/boxserve COMPONENT development)

configure_file(${CMAKE_CURRENT_LIST_DIR}/boxserveConfig.cmake.in boxserveConfig.cmake @ONLY)
# What was written against a release builds against the later ones.
write_basic_package_version_file(boxserveConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES
  ${PROJECT_BINARY_DIR}/boxserveConfig.cmake
  ${PROJECT_BINARY_DIR}/boxserveConfigVersion.cmake
  ${CMAKE_CURRENT_LIST_DIR}/LibTorch.cmake
  DESTINATION ${package_dir} COMPONENT development)
