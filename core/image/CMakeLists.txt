# Each format goes straight to its own library, so no other decoder can be reached.
find_package(PkgConfig REQUIRED)
pkg_check_modules(IMAGE_LIBRARIES REQUIRED IMPORTED_TARGET GLOBAL libjpeg libwebp)
find_package(GIF REQUIRED GLOBAL)
find_package(PNG REQUIRED GLOBAL)
find_package(TIFF REQUIRED GLOBAL)

add_library(boxserve_image STATIC
  decode.cc resize.cc sniff.cc
  codecs/avif.cc codecs/bmp.cc codecs/codec.cc codecs/gif.cc codecs/jpeg.cc codecs/png.cc
  codecs/tiff.cc codecs/tiff_directory.cc codecs/webp.cc)
set_source_files_properties(resize.cc PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off")
target_link_libraries(boxserve_image PRIVATE
  boxserve_base PkgConfig::IMAGE_LIBRARIES GIF::GIF PNG::PNG TIFF::TIFF)

if(BOXSERVE_AVIF)
  find_package(libavif REQUIRED GLOBAL)
  target_link_libraries(boxserve_image PRIVATE avif)
else()
  set_source_files_properties(codecs/avif.cc PROPERTIES COMPILE_DEFINITIONS BOXSERVE_WITHOUT_AVIF)
endif()
