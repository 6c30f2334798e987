boxserve_layer(calibration SOURCES agreement.cc calibrate.cc ranges.cc sensitivity.cc
  USES repository serving)
