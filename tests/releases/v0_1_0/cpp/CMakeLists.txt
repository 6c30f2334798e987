# Another project, which asks for the package as release 0.1.0's manual told it to.
cmake_minimum_required(VERSION 3.25)
project(headers LANGUAGES C CXX)

find_package(boxserve 0.1 REQUIRED COMPONENTS core)
add_library(headers OBJECT headers.cc)
target_link_libraries(headers PRIVATE boxserve::core)
