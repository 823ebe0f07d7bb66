# For find_package(ucc). Paths are relative to this file, so that the tree can be moved.
get_filename_component(_ucc_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(UCC_INCLUDE_DIRS "${_ucc_prefix}/include")
set(UCC_LIBRARIES ucc::ucc)

if(NOT TARGET ucc::ucc)
  add_library(ucc::ucc SHARED IMPORTED)
  set_property(TARGET ucc::ucc PROPERTY IMPORTED_LOCATION "${_ucc_prefix}/lib/libucc.so.1")
  set_property(TARGET ucc::ucc PROPERTY IMPORTED_SONAME libucc.so.1)
  set_property(TARGET ucc::ucc PROPERTY INTERFACE_INCLUDE_DIRECTORIES "${UCC_INCLUDE_DIRS}")
endif()
unset(_ucc_prefix)
