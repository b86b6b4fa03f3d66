# autotune export gemm -o DIR && cmake -S . -B build -DEXPORT=DIR && cmake --build build
cmake_minimum_required(VERSION 3.17)
project(solver LANGUAGES C CXX)

add_subdirectory(${EXPORT} autotune)
add_executable(solver solver.cpp)
target_link_libraries(solver PRIVATE autotune)
