# Set CMAKE_PREFIX_PATH to the folder that `wgpu-native-ffi build-c` has filled.
cmake_minimum_required(VERSION 3.16)
project(examples C)

find_package(wgpu-native-ffi 0.1 REQUIRED)

foreach(name heat search own_device)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE wgpu-native-ffi::wgpu-native-ffi)
endforeach()

# This one calls webgpu.h itself.
target_link_libraries(own_device PRIVATE wgpu-native-ffi::wgpu-native)
