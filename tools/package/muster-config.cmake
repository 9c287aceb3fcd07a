# find_package(muster) gives the target muster::muster.
if(NOT TARGET muster::muster)
  get_filename_component(_muster_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
  get_filename_component(_muster_prefix "${_muster_prefix}/../../.." ABSOLUTE)
  add_library(muster::muster SHARED IMPORTED)
  set_target_properties(muster::muster PROPERTIES
    IMPORTED_LOCATION "${_muster_prefix}/lib/libmuster.so.0"
    IMPORTED_SONAME libmuster.so.0
    INTERFACE_INCLUDE_DIRECTORIES "${_muster_prefix}/include")
  unset(_muster_prefix)
endif()
