set(server ${BOXSERVE_ROOT}/server)

set(gate ${server}/units.cc ${server}/upload_gate.cc)
set(threaded frame_queue_test.cc log_queue_test.cc stream_test.cc upload_gate_test.cc
  ${server}/grpc/open_calls.cc ${server}/log_queue.cc ${server}/track/frame_queue.cc
  ${server}/track/turns.cc)
set(parsing http2_uploads_test.cc parsing_test.cc ${server}/address.cc
  ${server}/grpc/http2_frames.cc ${server}/grpc/http2_uploads.cc ${server}/http/origin.cc)

boxserve_test(stream_test SANITIZE thread LIBRARIES boxserve_base SOURCES ${threaded} ${gate})
boxserve_compile_together(stream_test all ${threaded} ${gate})
boxserve_test(server_parsing_test SANITIZE address,undefined LIBRARIES boxserve_base
  SOURCES ${parsing} ${gate})
boxserve_compile_together(server_parsing_test all ${parsing} ${gate})
# GCC takes a file that a unit includes for a header.
foreach(test stream_test server_parsing_test)
  target_compile_options(${test} PRIVATE -Wno-subobject-linkage)
endforeach()
