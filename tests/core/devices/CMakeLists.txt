boxserve_sources_of(device_sources boxserve_devices)
boxserve_test(fault_test SOURCES fault_test.cc ${device_sources} LIBRARIES boxserve_base
  SANITIZE address,undefined)
boxserve_compile_together(fault_test all fault_test.cc ${device_sources})
