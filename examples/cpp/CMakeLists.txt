cmake_minimum_required(VERSION 3.16)
project(layer CXX)

find_package(decoder REQUIRED)  # from -DCMAKE_PREFIX_PATH=where/decoder.yaml/was/built

# This program needs the CUDA driver's API for its memory and its graph.
set(cuda $ENV{CUDA_HOME} /usr/local/cuda)
find_path(CUDA_INCLUDE cuda.h HINTS ${cuda} PATH_SUFFIXES include)
find_library(CUDA_DRIVER cuda HINTS ${cuda} PATH_SUFFIXES lib64/stubs)

add_executable(layer layer.cpp)
target_compile_features(layer PRIVATE cxx_std_17)
target_include_directories(layer SYSTEM PRIVATE ${CUDA_INCLUDE})
target_link_libraries(layer PRIVATE decoder::static ${CUDA_DRIVER})
set_target_properties(layer PROPERTIES SKIP_BUILD_RPATH ON)  # otherwise it would load the driver's stub
