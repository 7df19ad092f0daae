# cmake -S examples/firmware -B build && cmake --build build --target run
cmake_minimum_required(VERSION 3.18)

set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_C_COMPILER arm-none-eabi-gcc)
set(CMAKE_C_FLAGS_INIT "-mcpu=cortex-m4 -mfloat-abi=soft -Os")
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
project(firmware C)

include(../cmake/qfuse.cmake)
qfuse_library(whistles whistles_int8.tflite --target_triple=thumbv7em-none-eabi --target_cpu=cortex-m4)

add_executable(firmware main.c board.c)
target_compile_options(firmware PRIVATE -Wall -Wextra -Werror)
target_link_libraries(firmware PRIVATE whistles)
target_link_options(firmware PRIVATE
  -nostartfiles --specs=nano.specs "-T${CMAKE_CURRENT_SOURCE_DIR}/board.ld" -Wl,-z,noexecstack,--print-memory-usage)

add_custom_target(run
  qemu-system-arm -M mps2-an386 -display none -monitor none -serial stdio -no-reboot -kernel $<TARGET_FILE:firmware>
  USES_TERMINAL)
