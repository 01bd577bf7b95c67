cmake_minimum_required(VERSION 3.18)
project(oplane_aidge LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
# Brings C++17, and the PYBIND definition without which Aidge would not see the registrations.
find_package(aidge_core CONFIG REQUIRED)

find_program(CARGO cargo HINTS "$ENV{HOME}/.cargo/bin" REQUIRED)
set(binding "${PROJECT_SOURCE_DIR}/../c")
set(cargo_target "$ENV{CARGO_TARGET_DIR}")
if(NOT cargo_target)
  set(cargo_target "${PROJECT_SOURCE_DIR}/../../target")
endif()
get_filename_component(cargo_target "${cargo_target}" ABSOLUTE)
set(oplane_library "${cargo_target}/release/liboplane_c.a")
add_custom_target(oplane_c
  COMMAND "${CARGO}" build --release --manifest-path "${binding}/Cargo.toml" --target-dir "${cargo_target}"
  BYPRODUCTS "${oplane_library}"
  VERBATIM)

pybind11_add_module(_native NO_EXTRAS
  src/accounting.cpp src/backend.cpp src/call.cpp src/module.cpp src/translate.cpp)
add_dependencies(_native oplane_c)
target_include_directories(_native PRIVATE "${binding}/include")
target_compile_options(_native PRIVATE -Wall -Wextra)
target_link_libraries(_native PRIVATE Aidge::core "${oplane_library}" ${CMAKE_DL_LIBS})
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections LINKER:--as-needed)
# One translation unit, since parsing Aidge's headers is most of the build.
set_target_properties(_native PROPERTIES UNITY_BUILD ON INSTALL_RPATH "$ORIGIN/../aidge_core")
install(TARGETS _native LIBRARY DESTINATION oplane_aidge)
