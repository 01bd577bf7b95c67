cmake_minimum_required(VERSION 3.16)
project(oplane_examples C)
find_package(oplane 0.1 REQUIRED)

add_executable(pool pool.c)
target_link_libraries(pool PRIVATE oplane::oplane)

add_executable(graph graph.c)
target_link_libraries(graph PRIVATE oplane::static)
