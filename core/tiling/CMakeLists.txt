boxserve_layer(tiling SOURCES merge.cc plan.cc USES api image)
