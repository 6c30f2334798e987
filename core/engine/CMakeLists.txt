boxserve_layer(engine SOURCES engine.cc pass_runner.cc task.cc
  USES repository scheduling tiling tracking)
