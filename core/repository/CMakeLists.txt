boxserve_layer(repository SOURCES model_folder.cc model_yaml.cc repository.cc text_file.cc
  USES runtime LIBRARIES yaml-cpp::yaml-cpp)
