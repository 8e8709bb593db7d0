# The Python package. Its extension links the libraries that the program is made of, so nothing is compiled twice.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 2.10 CONFIG REQUIRED)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)

file(GLOB native_sources CONFIGURE_DEPENDS native/*.cpp)
Python_add_library(weft_python MODULE WITH_SOABI ${native_sources})
target_include_directories(weft_python SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
target_link_libraries(weft_python PRIVATE weft_models weft_transfer pybind11::headers)
# Python loads other libraries too, whose symbols ours must not meet.
target_link_options(weft_python PRIVATE LINKER:--exclude-libs,ALL)
set(package ${CMAKE_CURRENT_BINARY_DIR}/weft)
set_target_properties(weft_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package}
                                             CXX_VISIBILITY_PRESET hidden)
add_dependencies(weft_python weft)

if(SKBUILD)
  install(TARGETS weft_python LIBRARY DESTINATION weft)
  install(TARGETS weft RUNTIME DESTINATION weft/bin)
  if(TARGET weft_mpi)
    install(TARGETS weft_mpi LIBRARY DESTINATION weft)
  endif()
  if(TARGET weft_cuda)
    install(TARGETS weft_cuda LIBRARY DESTINATION weft)
  endif()
  return()
endif()

# Links lay the package out as in a wheel, so that it can be imported from this folder of the build.
file(MAKE_DIRECTORY ${package}/bin)
file(GLOB package_files CONFIGURE_DEPENDS weft/*.py weft/*.pyi weft/py.typed)
foreach(file ${package_files} ${PROJECT_BINARY_DIR}/libweft_mpi.so)
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/weft ${package}/bin/weft SYMBOLIC)
