# The CMake package of wgpu-native-ffi. `wgpu-native-ffi build-c` has filled in the paths.

function(_wgpu_native_ffi_import name library)
  if(TARGET wgpu-native-ffi::${name})
    return()
  endif()
  add_library(wgpu-native-ffi::${name} SHARED IMPORTED)
  get_filename_component(file_name "${library}" NAME)
  get_filename_component(stem "${library}" NAME_WE)
  set_target_properties(wgpu-native-ffi::${name} PROPERTIES
    IMPORTED_LOCATION "${library}"
    INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_LIST_DIR}")
  if(WIN32)
    set_property(TARGET wgpu-native-ffi::${name} PROPERTY IMPORTED_IMPLIB "${CMAKE_CURRENT_LIST_DIR}/${stem}.lib")
  elseif(APPLE)
    set_property(TARGET wgpu-native-ffi::${name} PROPERTY IMPORTED_SONAME "@rpath/${file_name}")
  elseif(name STREQUAL "wgpu-native")
    set_property(TARGET wgpu-native-ffi::${name} PROPERTY IMPORTED_NO_SONAME TRUE)
  else()
    set_property(TARGET wgpu-native-ffi::${name} PROPERTY IMPORTED_SONAME "${file_name}")
  endif()
endfunction()

_wgpu_native_ffi_import(wgpu-native-ffi @LIBRARY@)
_wgpu_native_ffi_import(wgpu-native @WGPU_NATIVE@)
# These are the files and folders that a program needs when it runs.
set_property(GLOBAL PROPERTY WGPU_NATIVE_FFI_RUNTIME @SHIPPED@)

# CMake passes an rpath as "-Wl,-rpath,FOLDER", which the compiler would split at a comma in the folder's name.
if(NOT WIN32 AND (@LIBRARY@ MATCHES "," OR @WGPU_NATIVE@ MATCHES ","))
  foreach(_wgpu_native_ffi_flag EXECUTABLE_RUNTIME_C EXECUTABLE_RUNTIME_CXX SHARED_LIBRARY_RUNTIME_C
                                SHARED_LIBRARY_RUNTIME_CXX)
    set(CMAKE_${_wgpu_native_ffi_flag}_FLAG "-Xlinker -rpath -Xlinker ")
  endforeach()
endif()

# wgpu_native_ffi_install(PROGRAM... [DESTINATION FOLDER])
#
# Installs the executable targets in FOLDER, which is "bin" by default, with the library and all that it needs. The
# installed tree can be moved. On Windows, the same files are also copied beside each program when it is built.
function(wgpu_native_ffi_install)
  cmake_parse_arguments(PARSE_ARGV 0 given "" DESTINATION "")
  set(programs ${given_UNPARSED_ARGUMENTS})
  if(NOT DEFINED given_DESTINATION)
    set(given_DESTINATION bin)
  endif()
  if(NOT programs OR IS_ABSOLUTE "${given_DESTINATION}")
    message(FATAL_ERROR "wgpu_native_ffi_install takes executable targets, and a DESTINATION within the prefix.")
  endif()

  if(WIN32)
    set(library_folder "${given_DESTINATION}")
  else()
    set(library_folder lib/wgpu-native-ffi)
    file(RELATIVE_PATH relative_folder "/prefix/${given_DESTINATION}" "/prefix/${library_folder}")
    if(APPLE)
      set_property(TARGET ${programs} APPEND PROPERTY INSTALL_RPATH "@loader_path/${relative_folder}")
    else()
      set_property(TARGET ${programs} APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${relative_folder}")
    endif()
  endif()
  install(TARGETS ${programs} RUNTIME DESTINATION "${given_DESTINATION}")

  get_property(shipped GLOBAL PROPERTY WGPU_NATIVE_FFI_RUNTIME)
  foreach(path IN LISTS shipped)
    if(IS_DIRECTORY "${path}")
      install(DIRECTORY "${path}" DESTINATION "${library_folder}")
      set(copy_command copy_directory)
    else()
      install(FILES "${path}" DESTINATION "${library_folder}")
      set(copy_command copy_if_different)
    endif()
    if(WIN32) # Windows has no rpath.
      get_filename_component(name "${path}" NAME)
      foreach(program IN LISTS programs)
        add_custom_command(TARGET ${program} POST_BUILD VERBATIM
          COMMAND "${CMAKE_COMMAND}" -E ${copy_command} "${path}" "$<TARGET_FILE_DIR:${program}>/${name}")
      endforeach()
    endif()
  endforeach()
endfunction()
