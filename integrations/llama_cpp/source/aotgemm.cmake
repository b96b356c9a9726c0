# Adds the option GGML_AOTGEMM to llama.cpp. The CMakeLists.txt of ggml-cuda includes this file.
option(GGML_AOTGEMM "ggml: multiply quantized weights with aotgemm's kernels" OFF)

if (GGML_AOTGEMM)
    file(GLOB aotgemm_sources CONFIGURE_DEPENDS "${CMAKE_CURRENT_LIST_DIR}/*.cpp")
    target_sources(ggml-cuda PRIVATE ${aotgemm_sources})

    # The library is linked statically, so that llama.cpp has no further file to install or ship.
    target_link_libraries(ggml-cuda PRIVATE
        "${CMAKE_CURRENT_LIST_DIR}/libllama_gemm.a" ${CMAKE_DL_LIBS} pthread)

    # Only the file with the hooks gets this definition. So if you turn the option on in a finished
    # build, none of llama.cpp's other kernels is compiled again.
    set_property(SOURCE ggml-cuda.cu APPEND PROPERTY COMPILE_DEFINITIONS GGML_USE_AOTGEMM)
endif()
