# docs/kernels.md explains this build.
cmake_minimum_required(VERSION 3.20)
project(rootn LANGUAGES CXX)

set(ROOTN_LEVELS "all" CACHE STRING "CPU levels: all, or a list of host, baseline, avx2, avx512")
option(ROOTN_INCREMENTAL "Quicker rebuilds, but a slower first build" OFF)
option(CMAKE_UNITY_BUILD "Compile groups of sources as one unit" ON)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

find_package(Python 3.14 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 3 CONFIG REQUIRED)
find_package(Threads REQUIRED)
find_path(EIGEN_HEADERS Eigen/Version PATH_SUFFIXES eigency/eigen eigen3 REQUIRED NO_CACHE)
find_path(BOOST_HEADERS boost/version.hpp PATH_SUFFIXES boost_headers/include REQUIRED NO_CACHE)

include_directories(cpp)
include_directories(SYSTEM ${EIGEN_HEADERS} ${BOOST_HEADERS})
add_compile_options(-Wall -Wextra -Wno-psabi -fno-math-errno)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC warns falsely inside its own AVX-512 intrinsics (bug 105593).
  add_compile_options(-Wno-uninitialized -Wno-maybe-uninitialized -Wno-ignored-attributes)
  # Its garbage collector otherwise takes a fifth of the build.
  add_compile_options(--param=ggc-min-heapsize=600000)
  # objcopy cannot make a "unique" symbol local.
  add_compile_options(-fno-gnu-unique)
endif()

# CPU levels

if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(levels baseline)
elseif(ROOTN_LEVELS STREQUAL "all")
  set(levels baseline avx2 avx512)
elseif("host" IN_LIST ROOTN_LEVELS)
  file(CONFIGURE OUTPUT host_level.cpp CONTENT [[
    #include <cstdio>
    #include "@PROJECT_SOURCE_DIR@/cpp/base/cpu_levels.hpp"
    int main() { std::printf("%s", rootn::get_supported_cpu_levels().front()); }]] @ONLY)
  try_run(exit_code is_compiled ${PROJECT_BINARY_DIR} ${PROJECT_BINARY_DIR}/host_level.cpp
    RUN_OUTPUT_VARIABLE host_level)
  if(NOT exit_code EQUAL 0)
    message(FATAL_ERROR "The CPU probe failed. Set ROOTN_LEVELS to baseline, avx2 or avx512.")
  endif()
  list(TRANSFORM ROOTN_LEVELS REPLACE host ${host_level} OUTPUT_VARIABLE levels)
  list(REMOVE_DUPLICATES levels)
else()
  set(levels ${ROOTN_LEVELS})
endif()
set(avx2_flags -march=x86-64-v3)
set(avx512_flags -march=x86-64-v4)

# Eigen's allocator and the layout of its types depend on the alignment, so it is the same for all.
add_compile_definitions(EIGEN_MAX_ALIGN_BYTES=64 EIGEN_MAX_STATIC_ALIGN_BYTES=64)
# These two triple the time to compile a matrix product.
add_compile_definitions(EIGEN_USE_AVX512_GEMM_KERNELS=0 EIGEN_USE_AVX512_TRSM_KERNELS=0)

# Sources

file(GLOB_RECURSE simd_sources CONFIGURE_DEPENDS cpp/*.simd.cpp)
file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp)
file(GLOB_RECURSE control_sources CONFIGURE_DEPENDS cpp/*.cpp)
list(REMOVE_ITEM control_sources ${simd_sources} ${binding_sources})
list(FILTER binding_sources EXCLUDE REGEX "/probe\\.cpp$")

# The files of a unit share their instantiations of Eigen, which take most of the time. So a single
# build uses a few large units, and an incremental one a unit per directory and precompiled headers.
foreach(source IN LISTS simd_sources control_sources)
  cmake_path(GET source PARENT_PATH directory)
  cmake_path(RELATIVE_PATH directory BASE_DIRECTORY ${PROJECT_SOURCE_DIR}/cpp)
  if(ROOTN_INCREMENTAL)
    string(MAKE_C_IDENTIFIER ${directory} group)
  elseif(directory MATCHES "^(models|posterior)")
    set(group ${CMAKE_MATCH_1})
  else()
    set(group core)
  endif()
  set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${group})
endforeach()
set(precompiled_headers <Eigen/Core> <algorithm> <functional> <memory> <optional> <vector>)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)  # of the bindings
if(ROOTN_INCREMENTAL)
  set_property(SOURCE ${binding_sources} PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
else()
  set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON)
endif()

# Each file in cpp/bindings is a submodule. Those that define base classes come first.
set(submodules formula inference ${binding_sources})
list(TRANSFORM submodules REPLACE "^.*/|\\.cpp$" "")
list(REMOVE_DUPLICATES submodules)
list(REMOVE_ITEM submodules module)
list(JOIN submodules ") X(" submodules)
set_property(SOURCE cpp/bindings/module.cpp
  PROPERTY COMPILE_DEFINITIONS "ROOTN_SUBMODULES=X(${submodules})")

# Targets

# The object libraries control${suffix} and bindings${suffix}, with any further compiler options.
function(add_common_objects suffix)
  add_library(control${suffix} OBJECT ${control_sources})
  set_property(TARGET control${suffix} PROPERTY UNITY_BUILD_MODE GROUP)
  target_compile_options(control${suffix} PRIVATE $<$<CONFIG:Release>:-O2> ${ARGN})
  target_precompile_headers(control${suffix} PRIVATE ${precompiled_headers})

  add_library(bindings${suffix} OBJECT ${binding_sources})
  target_compile_options(bindings${suffix} PRIVATE $<$<CONFIG:Release>:-O1> ${ARGN})
  target_precompile_headers(bindings${suffix} PRIVATE <pybind11/eigen.h> <pybind11/stl.h>)
  target_link_libraries(bindings${suffix} PRIVATE pybind11::module)
endfunction()

# The linker keeps one copy of each template instantiation, but Eigen's differ between levels. So
# objcopy takes the SIMD objects' copies out of their COMDAT groups and makes them local: functions
# (N, NK), their lambdas and static variables (Z), and the guards of those variables (GV).
set(localize_eigen --remove-section=.group --wildcard)
foreach(prefix N NK ZN ZNK GVN GVZN GVZNK)
  list(APPEND localize_eigen --localize-symbol=_Z${prefix}5Eigen*)
endforeach()
if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF" AND CMAKE_OBJCOPY)
  set(can_mix_levels ON)
  add_common_objects("")
endif()

foreach(level IN LISTS levels)
  add_library(simd_${level} STATIC ${simd_sources})
  set_property(TARGET simd_${level} PROPERTY UNITY_BUILD_MODE GROUP)
  target_compile_options(simd_${level} PRIVATE ${${level}_flags} -fno-lto)
  target_compile_definitions(simd_${level} PRIVATE ROOTN_SIMD_SOURCE)
  target_precompile_headers(simd_${level} PRIVATE ${precompiled_headers})
  if(can_mix_levels)
    add_custom_command(TARGET simd_${level} POST_BUILD VERBATIM
      COMMAND ${CMAKE_OBJCOPY} ${localize_eigen} $<TARGET_FILE:simd_${level}>)
  else()  # as on macOS: all of a module is compiled at its level
    set(suffix _${level})
    add_common_objects(${suffix} ${${level}_flags})
  endif()

  # Control code comes first, so that the linker keeps its better optimised inline functions.
  Python_add_library(_${level} MODULE WITH_SOABI
    $<TARGET_OBJECTS:control${suffix}> $<TARGET_OBJECTS:bindings${suffix}>)
  target_link_libraries(_${level} PRIVATE simd_${level} Threads::Threads)
  install(TARGETS _${level} DESTINATION rootn/_native)
endforeach()

Python_add_library(_probe MODULE WITH_SOABI cpp/bindings/probe.cpp)
install(TARGETS _probe DESTINATION rootn/_native)

# The wheel carries the licences of the headers that are compiled into it.
file(GLOB eigen_licences ${EIGEN_HEADERS}/COPYING.*)
file(GLOB boost_licences ${BOOST_HEADERS}/../../boost_headers-*/licenses/*)
file(GLOB pybind11_licences ${pybind11_INCLUDE_DIR}/../../pybind11-*/licenses/*)
foreach(library eigen boost pybind11)
  install(FILES ${${library}_licences} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/${library})
endforeach()
