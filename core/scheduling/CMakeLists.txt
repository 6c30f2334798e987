boxserve_layer(scheduling SOURCES admission.cc batcher.cc dispatcher.cc USES api)
