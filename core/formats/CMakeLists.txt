find_package(PkgConfig REQUIRED)
pkg_check_modules(ZIP_LIBRARY REQUIRED IMPORTED_TARGET GLOBAL libzip)

boxserve_layer(formats
  SOURCES
    metadata.cc
    source.cc
    torchscript/archive.cc
    torchscript/oriented_facts.cc
    torchscript/script_facts.cc
    torchscript/script_file.cc
  USES network LIBRARIES nlohmann_json::nlohmann_json PkgConfig::ZIP_LIBRARY)
