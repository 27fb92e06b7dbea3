cmake_minimum_required(VERSION 3.20)
project(app CXX)

find_package(onnxq ${version} EXACT CONFIG REQUIRED)
add_executable(app main.cpp)
target_link_libraries(app PRIVATE onnxq::onnxq)
