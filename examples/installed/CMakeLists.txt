# A project of its own that uses the installed library: see docs/transfers.md.
cmake_minimum_required(VERSION 3.22)
project(Sum LANGUAGES CXX)

find_package(Weft 0.1 REQUIRED)
add_executable(sum sum.cpp)
target_link_libraries(sum PRIVATE Weft::transfer)
