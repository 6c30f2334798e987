file(GLOB page_files CONFIGURE_DEPENDS *.html *.css *.js *.svg)
add_custom_command(OUTPUT files.cc
  COMMAND ${CMAKE_COMMAND} "-DFILES=${page_files}" -DOUTPUT=files.cc -DHEADER=server/page/files.h
          -DFUNCTION=boxserve::page::Files -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS ${page_files} embed.cmake
  COMMENT "Embedding the page"
  VERBATIM)

add_library(boxserve_page STATIC page.cc ${CMAKE_CURRENT_BINARY_DIR}/files.cc)
target_link_libraries(boxserve_page PRIVATE boxserve_base)
