cmake_minimum_required(VERSION 3.20)
project(classify C)

find_package(quantc 0.1 REQUIRED)
quantc_add_model(classifier MODEL classifier.mlir)

add_executable(classify classify.c)
target_link_libraries(classify PRIVATE classifier)
