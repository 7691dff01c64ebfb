# The emulator's objects define all of driver.h, so the linker never takes the library's own.
enable_language(CXX)
set(CMAKE_CXX_FLAGS_RELEASE -O2)
if(APUS_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE -O1) # It compiles in half the time.
endif()
if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_C_COMPILER_LAUNCHER})
endif()
include(CheckCCompilerFlag)
check_c_compiler_flag(-march=native has_native_flag)

file(GLOB emulator_sources CONFIGURE_DEPENDS emulator/*.c)
add_library(emulator OBJECT ${emulator_sources})
target_include_directories(emulator PRIVATE .. ${PROJECT_SOURCE_DIR}/src)

file(GLOB kernel_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backend/cuda/kernels/*.cu)
set_source_files_properties(${kernel_sources} PROPERTIES LANGUAGE CXX)
add_library(emulator_kernels OBJECT ${kernel_sources})
target_include_directories(emulator_kernels PRIVATE emulator .. ${PROJECT_SOURCE_DIR}/src)
# A card faults on a misaligned vector, so the plain build checks alignment too.
set(kernel_options -xc++ -std=c++17 -g1 -fno-strict-aliasing
                   -fno-exceptions -fsanitize=alignment -fno-sanitize-recover=all
                   -Wno-unknown-pragmas -Wno-unknown-warning-option
                   -Wno-maybe-uninitialized -Wno-array-bounds)
# See access_hooks.c. A real sanitizer rules this out.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND NOT APUS_SANITIZE)
  list(APPEND kernel_options -fsanitize=thread --param=tsan-instrument-func-entry-exit=0)
  target_compile_definitions(emulator PUBLIC ACCESSES_ARE_REPORTED)
endif()
target_compile_options(emulator_kernels PRIVATE ${kernel_options})
# The probe reads a whole slab, and not only the blocks that are in use.
set_property(SOURCE ${PROJECT_SOURCE_DIR}/src/backend/cuda/kernels/probes.cu
             APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=address)
if(has_native_flag)
  target_compile_options(emulator_kernels PRIVATE -march=native)
  set_property(SOURCE emulator/tensor_cores.c PROPERTY COMPILE_OPTIONS -march=native -O3)
endif()

add_library(emulated_card INTERFACE)
target_sources(emulated_card INTERFACE $<TARGET_OBJECTS:emulator>
                                       $<TARGET_OBJECTS:emulator_kernels>)
target_link_options(emulated_card INTERFACE -fsanitize=alignment)

add_executable(apus_emulated)
target_link_libraries(apus_emulated PRIVATE emulated_card apus_program)
set_target_properties(apus_emulated PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_executable(tower_driver_emulated ../drivers/tower_driver.c)
target_link_libraries(tower_driver_emulated PRIVATE emulated_card apus_library)
target_link_options(tower_driver_emulated PRIVATE LINKER:--wrap=media_read_rows)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(gpu_support STATIC ${support_sources})
target_link_libraries(gpu_support PUBLIC test_support)

add_executable(find_card find_card.c)
target_link_libraries(find_card PRIVATE apus_library)

add_executable(gpu_head_driver ../drivers/head_driver.c)
target_link_libraries(gpu_head_driver PRIVATE apus_library)
add_executable(gpu_head_driver_emulated ../drivers/head_driver.c)
target_link_libraries(gpu_head_driver_emulated PRIVATE emulated_card apus_library)

add_executable(emulator_checks emulator/checks/checks.c emulator/checks/faults.cu)
set_source_files_properties(emulator/checks/faults.cu PROPERTIES LANGUAGE CXX
                            COMPILE_OPTIONS "${kernel_options}")
target_include_directories(emulator_checks PRIVATE emulator)
target_compile_definitions(emulator_checks
                           PRIVATE $<TARGET_PROPERTY:emulator,INTERFACE_COMPILE_DEFINITIONS>)
target_link_libraries(emulator_checks PRIVATE emulated_card test_support)
add_test(NAME emulator_checks COMMAND emulator_checks)

# Sanitized, emulated models take minutes, so only one test of each of these runs.
if(APUS_SANITIZE)
  set(test_model_bits_filter test_shared_steps_forks_and_rollbacks)
  set(test_split_models_filter test_the_plan_is_the_peak)
endif()

file(GLOB test_sources CONFIGURE_DEPENDS test_*.c)
foreach(source IN LISTS test_sources)
  get_filename_component(name ${source} NAME_WE)
  add_library(${name}_object OBJECT ${source})
  target_link_libraries(${name}_object PUBLIC gpu_support)

  add_executable(${name}_emulated)
  target_link_libraries(${name}_emulated PRIVATE emulated_card ${name}_object)
  add_test(NAME ${name}_emulated COMMAND ${name}_emulated ${${name}_filter})

  add_executable(${name})
  target_link_libraries(${name} PRIVATE ${name}_object)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES LABELS card SKIP_RETURN_CODE 77)
endforeach()

file(GLOB bench_sources CONFIGURE_DEPENDS bench_*.c)
foreach(source IN LISTS bench_sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE gpu_support)
endforeach()

# The longest starts first, or it would end alone.
set_tests_properties(test_split_models_emulated PROPERTIES COST 1000)
