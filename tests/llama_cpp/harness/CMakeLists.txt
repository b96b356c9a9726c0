# Builds the harness: our hooks inside a fake ggml-cuda, with the pinned ggml and a real library.
#
#   GGML      the folder ggml of the pinned llama.cpp
#   AOTGEMM   the folder that install.py added to a checkout
#   STANDIN   the stand-in driver
cmake_minimum_required(VERSION 3.18)
project(harness C CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# ggml's own CMake files would compile twice as much, for speed that these tests do not need.
set(ggml_sources
    ggml.c ggml-alloc.c ggml-backend.cpp ggml-backend-meta.cpp ggml-quants.c ggml-threading.cpp
    ggml-cpu/binary-ops.cpp ggml-cpu/ggml-cpu.c ggml-cpu/ggml-cpu.cpp ggml-cpu/ops.cpp
    ggml-cpu/quants.c ggml-cpu/tiled/tiled.cpp ggml-cpu/tiled/tiled-kernel.cpp ggml-cpu/traits.cpp
    ggml-cpu/unary-ops.cpp ggml-cpu/vec.cpp)
list(TRANSFORM ggml_sources PREPEND "${GGML}/src/")
set(GGML_VERSION_MAJOR 1)
set(GGML_VERSION_MINOR 0)
set(GGML_VERSION_PATCH 0)
configure_file("${GGML}/src/ggml-version.h.in" ggml-version.h)
add_library(ggml SHARED ${ggml_sources})
target_compile_definitions(ggml PRIVATE _GNU_SOURCE GGML_CPU_GENERIC)
target_compile_options(ggml PRIVATE -w)
target_include_directories(ggml SYSTEM PUBLIC "${GGML}/include" "${GGML}/src")
target_include_directories(ggml PRIVATE "${GGML}/src/ggml-cpu" "${PROJECT_BINARY_DIR}")
target_link_libraries(ggml PUBLIC m pthread ${CMAKE_DL_LIBS})

# It is a shared library, as in llama.cpp, and aotgemm.cmake adds our part to it.
add_library(ggml-cuda SHARED
    fake_gpu.cpp fake_memory.cpp front_table.cpp host_kernels.cpp host_packing.cpp program.cpp)
include("${AOTGEMM}/aotgemm.cmake")
target_compile_options(ggml-cuda PUBLIC -Wall -Wextra -Werror)
target_compile_definitions(ggml-cuda PUBLIC _GLIBCXX_ASSERTIONS)
target_include_directories(ggml-cuda PUBLIC "${AOTGEMM}" ../../c)
target_link_libraries(ggml-cuda PUBLIC ggml "${STANDIN}")
# With this, our part gets the table of front_table.cpp when it asks for the library's.
target_link_options(ggml-cuda PRIVATE "LINKER:--wrap=aotgemm_table_llama_gemm")

add_executable(harness
    accesses.cpp context.cpp dense_graphs.cpp expert_graphs.cpp left_graphs.cpp main.cpp model.cpp
    network.cpp random_graph.cpp)
target_link_libraries(harness PRIVATE ggml-cuda)
