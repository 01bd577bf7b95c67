# Defines oplane::oplane, the shared library, and oplane::static. The prefix may be moved.
if(TARGET oplane::oplane)
  return()
endif()
include(CMakeFindDependencyMacro)
find_dependency(Threads)
get_filename_component(_oplane_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(oplane::oplane SHARED IMPORTED)
set_target_properties(oplane::oplane PROPERTIES
  IMPORTED_LOCATION "${_oplane_prefix}/lib/liboplane.so.0"
  IMPORTED_SONAME liboplane.so.0
  INTERFACE_INCLUDE_DIRECTORIES "${_oplane_prefix}/include")

add_library(oplane::static STATIC IMPORTED)
set_target_properties(oplane::static PROPERTIES
  IMPORTED_LOCATION "${_oplane_prefix}/lib/liboplane.a"
  INTERFACE_INCLUDE_DIRECTORIES "${_oplane_prefix}/include"
  INTERFACE_LINK_LIBRARIES "Threads::Threads;${CMAKE_DL_LIBS};m")
unset(_oplane_prefix)
