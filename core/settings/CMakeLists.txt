find_package(yaml-cpp REQUIRED)
# GNU's, which has its tables built in. The C library's needs files that a container may lack.
find_library(ICONV_LIBRARY iconv REQUIRED)

boxserve_layer(settings
  SOURCES calibration_file.cc label_cells.cc label_lines.cc label_list.cc labels.cc model_yaml.cc text_file.cc
    yaml_values.cc
  USES api LIBRARIES nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp ${ICONV_LIBRARY})
