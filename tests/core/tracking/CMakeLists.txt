boxserve_sources_of(tracking_sources boxserve_tracking)
set(sources assignment_test.cc pixels_test.cc tracker_test.cc ${tracking_sources})
boxserve_test(tracking_test SANITIZE address,undefined,float-cast-overflow
  SOURCES ${sources} LIBRARIES boxserve_api)
boxserve_compile_together(tracking_test all ${sources})
