cmake_minimum_required(VERSION 3.22)
project(apus VERSION 0.1.0 LANGUAGES C DESCRIPTION "LLM inference engine and server")

option(APUS_TESTS "Build the tests" OFF)
option(APUS_FUZZ "Report coverage to libFuzzer, which needs clang" OFF)
option(APUS_WERROR "Treat warnings as errors" OFF)
set(APUS_CUDA AUTO CACHE STRING "Build the CUDA kernels: ON, OFF, or AUTO if nvcc is found")
set(APUS_SANITIZE "" CACHE STRING "Sanitizers to build with, as in -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_FLAGS_RELEASE "-O2 -g1")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Same bits: the compiler may not fuse a multiply with an add. Where we want one we write it.
set(host_options -ffp-contract=off -fno-math-errno -Wall -Wextra -Wshadow -Wvla -Wformat=2
                 -Wno-format-nonliteral -Wno-format-truncation)
if(APUS_WERROR)
  list(APPEND host_options -Werror)
endif()
if(APUS_SANITIZE)
  # A plain char is unsigned on Arm, so the tests see it both ways.
  list(APPEND host_options -fsanitize=${APUS_SANITIZE} -fno-sanitize-recover=all
                           -fno-omit-frame-pointer -funsigned-char)
  add_link_options(-fsanitize=${APUS_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${host_options}>"
                    "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>")
add_compile_definitions(_GNU_SOURCE APUS_VERSION="${PROJECT_VERSION}")

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBRARY_DEPS REQUIRED IMPORTED_TARGET
                  libpcre2-8 libutf8proc libcurl libcrypto libxxhash
                  libjpeg libpng libwebp libwebpdemux sndfile ogg soxr)
pkg_check_modules(SERVER_DEPS REQUIRED IMPORTED_TARGET libmicrohttpd libedit)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER library_sources EXCLUDE REGEX "/src/(cli|cli/harness|server|backend/cuda/runtime)/[^/]*$")

# Only the kernels are compiled for an instruction set. Which to run is decided at run time.
set(AVX2_FLAGS -mavx2 -mfma -mf16c)
set(AVX512_FLAGS ${AVX2_FLAGS} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
# On Arm, gcc's first scheduling pass hoists loads until the sums no longer fit the registers.
if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
  set(NEON_FLAGS -fno-schedule-insns)
endif()
set(NEON_DOT_FLAGS ${NEON_FLAGS} -march=armv8.2-a+dotprod)
set(NEON_I8MM_FLAGS ${NEON_FLAGS} -march=armv8.2-a+dotprod+i8mm)
set(kernels src/backend/cpu)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set_property(SOURCE ${kernels}/avx2/kernels.c PROPERTY COMPILE_OPTIONS ${AVX2_FLAGS})
  set_property(SOURCE ${kernels}/avx512/kernels.c PROPERTY COMPILE_OPTIONS ${AVX512_FLAGS})
  set_property(SOURCE ${kernels}/avx512/kernels_vnni.c
               PROPERTY COMPILE_OPTIONS ${AVX512_FLAGS} -mavx512vnni)
  list(FILTER library_sources EXCLUDE REGEX "${kernels}/neon")
else()
  set_property(SOURCE ${kernels}/neon/kernels_dot.c PROPERTY COMPILE_OPTIONS ${NEON_DOT_FLAGS})
  set_property(SOURCE ${kernels}/neon/kernels_i8mm.c PROPERTY COMPILE_OPTIONS ${NEON_I8MM_FLAGS})
  list(FILTER library_sources EXCLUDE REGEX "${kernels}/avx")
endif()
# Instrumented kernels would take most of ThreadSanitizer's time, and unrolled ones the build's.
# Fuzzing hardly runs them.
if(APUS_SANITIZE STREQUAL "thread" OR APUS_FUZZ)
  file(GLOB kernel_units ${kernels}/*/kernels*.c)
  set_property(SOURCE ${kernel_units} APPEND
               PROPERTY COMPILE_OPTIONS -fno-sanitize=all -DROLLED_KERNELS)
endif()

# The program and the tests link this archive, and the public libraries are made from its objects.
add_library(apus_library STATIC ${library_sources})
set_target_properties(apus_library PROPERTIES OUTPUT_NAME apus_internal POSITION_INDEPENDENT_CODE ON)
target_compile_options(apus_library PRIVATE -fno-semantic-interposition)
target_include_directories(apus_library PUBLIC include src)
target_link_libraries(apus_library PUBLIC PkgConfig::LIBRARY_DEPS Threads::Threads m)
include(src/backend/cuda/cuda.cmake)

file(GLOB program_sources CONFIGURE_DEPENDS src/cli/*.c src/cli/harness/*.c src/server/*.c)
add_library(apus_program OBJECT ${program_sources})
target_link_libraries(apus_program PUBLIC apus_library PkgConfig::SERVER_DEPS)
include(src/server/page.cmake)
if(APUS_FUZZ)
  set(covered ${library_sources} ${program_sources})
  list(FILTER covered EXCLUDE REGEX "/src/backend/")
  set_property(SOURCE ${covered} APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
  # It asks as gcc would, and clang 14 does not answer.
  set_property(SOURCE src/base/budget.c PROPERTY COMPILE_DEFINITIONS __SANITIZE_ADDRESS__)
endif()
add_executable(apus)
target_link_libraries(apus PRIVATE apus_program)

include(packaging/libraries.cmake)
include(packaging/install.cmake)
include(packaging/cpack.cmake)

add_executable(example_chat examples/chat.c)
target_link_libraries(example_chat PRIVATE apus_static)

if(APUS_TESTS)
  enable_testing()
  add_subdirectory(tests)

  file(GLOB bench_sources CONFIGURE_DEPENDS bench/*.c)
  foreach(source IN LISTS bench_sources)
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE apus_library)
  endforeach()
endif()
