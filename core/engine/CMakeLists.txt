boxserve_layer(engine SOURCES engine.cc task.cc USES repository scheduling tiling)
