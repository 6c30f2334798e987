boxserve_layer(base SOURCES error.cc log.cc text.cc
  LIBRARIES nlohmann_json::nlohmann_json)
target_link_libraries(boxserve_base PUBLIC fmt::fmt Threads::Threads)
