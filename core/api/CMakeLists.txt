boxserve_layer(api SOURCES fallback.cc params.cc USES base)
