cmake_minimum_required(VERSION 3.18)
project(nnue_forge LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)
# OpenMP, because torch uses it: two pools would spin against each other between operations.
find_package(OpenMP)
if(NOT OpenMP_FOUND)
  message(WARNING "Without OpenMP the cpu backend runs on one thread.")
endif()

file(GLOB core CONFIGURE_DEPENDS
  cpp/chess/*.cpp cpp/formats/*.cpp cpp/features/*.cpp cpp/loader/*.cpp cpp/kernels/*.cpp
  cpp/tools/*.cpp)
file(GLOB bindings CONFIGURE_DEPENDS cpp/bindings/*.cpp)
list(FILTER bindings EXCLUDE REGEX "detect.cpp$")

# Each instruction set gets a whole module. Within one, the linker could merge two builds of an
# inline function and run AVX-512 on a processor without it.
set(NNUE_BUILDS "baseline;avx2;avx512" CACHE STRING "Fewer compile sooner, for a known processor")
function(add_build isa)
  if(NOT isa IN_LIST NNUE_BUILDS)
    return()
  endif()
  add_library(core_${isa} OBJECT ${core})
  target_include_directories(core_${isa} PUBLIC cpp)
  target_compile_options(core_${isa} PUBLIC ${ARGN} -ffp-contract=off -fno-math-errno
    -fno-trapping-math PRIVATE -fopenmp-simd)
  target_link_libraries(core_${isa} PUBLIC Threads::Threads)
  if(OpenMP_FOUND)
    target_link_libraries(core_${isa} PUBLIC OpenMP::OpenMP_CXX)
  endif()

  nanobind_add_module(_${isa} NB_STATIC NOMINSIZE ${bindings})
  target_compile_definitions(_${isa} PRIVATE NNUE_MODULE=_${isa})
  target_link_libraries(_${isa} PRIVATE core_${isa})
  # A machine without a compiler may have no OpenMP but torch's.
  set_target_properties(_${isa} PROPERTIES INSTALL_RPATH "$ORIGIN/../../torch/lib")
  install(TARGETS _${isa} LIBRARY DESTINATION nnue_forge/native)
endfunction()

add_build(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mbmi -mbmi2 -mlzcnt -mpopcnt -mmovbe)
  add_build(avx2 ${avx2})
  add_build(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprfchw
    -mprefer-vector-width=512)
endif()

nanobind_add_module(_detect NB_STATIC cpp/bindings/detect.cpp)
install(TARGETS _detect LIBRARY DESTINATION nnue_forge/native)
