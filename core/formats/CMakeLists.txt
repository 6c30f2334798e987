boxserve_layer(formats SOURCES metadata.cc torchscript/archive.cc torchscript/script_file.cc
  USES network LIBRARIES nlohmann_json::nlohmann_json)
