# The CUDA module. Its host code, weft_cuda_host, is compiled once, and tests/cuda links it to doubles as well.

# The program and the module share C++ types, so each knows which headers it was built from.
file(GLOB shared_headers CONFIGURE_DEPENDS src/weft/ops/*.h)
list(APPEND shared_headers src/weft/base/dtype.h src/weft/base/shape.h src/weft/graph/op.h src/weft/device/device.h
     src/weft/device/links.h src/weft/device/cuda/module.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shared_headers})
set(fingerprint "")
foreach(header ${shared_headers})
  cmake_path(ABSOLUTE_PATH header)
  file(MD5 ${header} header_hash)
  string(MD5 fingerprint "${fingerprint}${header_hash}")
endforeach()
string(SUBSTRING ${fingerprint} 0 8 fingerprint)
set_source_files_properties(src/weft/device/cuda/module.cpp src/cuda/module.cpp PROPERTIES COMPILE_DEFINITIONS
                            WEFT_CUDA_VERSION="${PROJECT_VERSION}-${fingerprint}")

macro(weft_without_cuda reason)
  message(STATUS "The CUDA module is not built: ${reason}")
  return()
endmacro()

# Sets `result` to MAJOR.MINOR, from the header's macros of that prefix.
function(weft_header_version result header prefix)
  file(STRINGS ${header} lines REGEX "^#define ${prefix}_(MAJOR|MINOR) ")
  string(REGEX REPLACE ".*MAJOR +([0-9]+).*MINOR +([0-9]+).*" "\\1.\\2" version "${lines}")
  set(${result} ${version} PARENT_SCOPE)
endfunction()

if(NOT WEFT_CUDA)
  weft_without_cuda("WEFT_CUDA is off")
endif()
find_package(CUDAToolkit QUIET)
if(NOT CUDAToolkit_FOUND OR CUDAToolkit_VERSION VERSION_LESS 12.0 OR NOT TARGET CUDA::cublasLt
   OR NOT TARGET CUDA::cudart_static)
  weft_without_cuda("it needs the CUDA toolkit 12 or newer, with cuBLAS; name its folder in CUDAToolkit_ROOT")
endif()
find_path(CUDNN_INCLUDE_DIR cudnn_version.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${CUDAToolkit_LIBRARY_DIR})
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${CUDAToolkit_LIBRARY_DIR})
if(NOT EXISTS ${CUDNN_INCLUDE_DIR}/cudnn_version.h OR NOT CUDNN_LIBRARY OR NOT EXISTS ${NCCL_INCLUDE_DIR}/nccl.h
   OR NOT NCCL_LIBRARY)
  weft_without_cuda("it needs cuDNN and NCCL; add their folders to CMAKE_PREFIX_PATH")
endif()
weft_header_version(cudnn_version ${CUDNN_INCLUDE_DIR}/cudnn_version.h CUDNN)
weft_header_version(nccl_version ${NCCL_INCLUDE_DIR}/nccl.h NCCL)
# An older NCCL cannot abort several communicators as one.
if(cudnn_version VERSION_LESS 9.8 OR nccl_version VERSION_LESS 2.22)
  weft_without_cuda("it needs cuDNN 9.8 and NCCL 2.22 or newer, and found ${cudnn_version} and ${nccl_version}")
endif()

add_library(weft_cuda_headers INTERFACE)
target_include_directories(weft_cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR}
                                                              ${NCCL_INCLUDE_DIR})
file(GLOB_RECURSE cuda_host_sources CONFIGURE_DEPENDS src/cuda/*.cpp)
file(GLOB_RECURSE cuda_kernel_sources CONFIGURE_DEPENDS src/cuda/*.cu)
add_library(weft_cuda_host OBJECT ${cuda_host_sources})
target_link_libraries(weft_cuda_host PUBLIC weft_ops weft_cuda_headers)

# A module shows only its entry, and leaves nothing for the program to supply.
function(weft_cuda_module name)
  add_library(${name} MODULE)
  target_link_libraries(${name} PRIVATE weft_cuda_host ${ARGN})
  target_link_options(${name} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/cuda/exports.map)
  if(NOT WEFT_SANITIZE)
    target_link_options(${name} PRIVATE LINKER:--no-undefined)
  endif()
endfunction()

if(WEFT_CUDA_EMULATED_ONLY)
  return()
endif()
if(NOT DEFINED ENV{CUDACXX})
  set(ENV{CUDACXX} ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  weft_without_cuda("nvcc does not work with this C++ compiler; name another in CUDAHOSTCXX")
endif()
# Newer GPUs compile the PTX of 90 when they load it.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
enable_language(CUDA)
find_program(CUDA_CCACHE ccache)
if(CUDA_CCACHE)
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CUDA_CCACHE})
endif()

weft_cuda_module(weft_cuda CUDA::cudart_static CUDA::cublasLt ${CUDNN_LIBRARY} ${NCCL_LIBRARY})
# The toolkit's libraries are often in no folder that the loader knows.
set_target_properties(weft_cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
if(cuda_kernel_sources)
  add_library(weft_cuda_kernels OBJECT ${cuda_kernel_sources})
  target_include_directories(weft_cuda_kernels PRIVATE src)
  # CMake knows of C++20 in nvcc only from 3.25.2 on.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  set_property(TARGET weft_cuda_kernels PROPERTY CUDA_STANDARD 20)
  # These replace the C++ compiler's options.
  set_property(TARGET weft_cuda_kernels PROPERTY COMPILE_OPTIONS --expt-relaxed-constexpr
               -Xptxas=--warn-on-spills $<$<BOOL:${WEFT_WERROR}>:--Werror=all-warnings>)
  target_link_libraries(weft_cuda PRIVATE weft_cuda_kernels)
endif()
