boxserve_layer(repository SOURCES model_folder.cc repository.cc USES runtime settings)
