boxserve_layer(tiling SOURCES merge.cc oriented.cc plan.cc USES api image)
