boxserve_layer(tracking SOURCES appearance.cc assignment.cc camera_motion.cc observation.cc tracker.cc
  USES api image)
# Its loops over pixels are vectorised only then.
target_compile_options(boxserve_tracking PRIVATE -O3)
