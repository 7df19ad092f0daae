# cmake -S examples/cmake -B build && cmake --build build && build/classify
cmake_minimum_required(VERSION 3.18)
project(classify C)

include(qfuse.cmake)
qfuse_library(digits ../digits/digits_int8.tflite)

add_executable(classify classify.c)
target_compile_options(classify PRIVATE -Wall -Wextra -Werror)
target_link_libraries(classify PRIVATE digits)
