boxserve_layer(scheduling SOURCES admission.cc batcher.cc device_threads.cc dispatcher.cc USES api)
