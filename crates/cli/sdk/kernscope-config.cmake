# find_package(kernscope), then target_link_libraries(app PRIVATE kernscope::kernscope), enables instrumentation.
get_filename_component(kernscope_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(kernscope_VERSION @VERSION@)
if(NOT TARGET kernscope::kernscope)
  add_library(kernscope::kernscope SHARED IMPORTED)
  set_target_properties(kernscope::kernscope PROPERTIES
    IMPORTED_LOCATION "${kernscope_prefix}/lib/libkernscope.so"
    IMPORTED_SONAME @SONAME@
    INTERFACE_INCLUDE_DIRECTORIES "${kernscope_prefix}/include"
    INTERFACE_COMPILE_DEFINITIONS KERNSCOPE)
endif()
