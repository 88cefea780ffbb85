# Set CMAKE_PREFIX_PATH to the folder that `wgpu-native-ffi build-c` has filled.
cmake_minimum_required(VERSION 3.16)
project(examples C)

find_package(wgpu-native-ffi 0.3 REQUIRED)

set(examples heat notes search own_device)
foreach(name IN LISTS examples)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE wgpu-native-ffi::wgpu-native-ffi)
endforeach()

# This one calls webgpu.h itself.
target_link_libraries(own_device PRIVATE wgpu-native-ffi::wgpu-native)

wgpu_native_ffi_install(${examples})
