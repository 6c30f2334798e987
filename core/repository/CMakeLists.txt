boxserve_layer(repository
  SOURCES catalog.cc folder_scanner.cc loader.cc model_entry.cc model_folder.cc model_load.cc
    model_memory.cc repository.cc
  USES runtime scheduling settings LIBRARIES PkgConfig::ZIP_LIBRARY)
