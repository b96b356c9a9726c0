cmake_minimum_required(VERSION 3.16)
project(generate CXX)

find_package(model REQUIRED)  # from -DCMAKE_PREFIX_PATH=where/model.yaml/was/built

add_executable(generate generate.cpp)
target_compile_features(generate PRIVATE cxx_std_17)
target_link_libraries(generate PRIVATE model::static ${CMAKE_DL_LIBS})
