# The harness for Arm, cross-compiled and run under QEMU. It takes only the sources that the kernels
# need, since the other libraries are not installed for Arm.
find_program(ARM_COMPILER aarch64-linux-gnu-gcc)
find_program(ARM_EMULATOR qemu-aarch64)
if(NOT ARM_COMPILER OR NOT ARM_EMULATOR)
  message(WARNING "The NEON kernels go untested without aarch64-linux-gnu-gcc and qemu-aarch64")
  return()
endif()

set(cpu ${PROJECT_SOURCE_DIR}/src/backend/cpu)
set(base ${PROJECT_SOURCE_DIR}/src/base)
get_target_property(arm_sources kernel_harness SOURCES)
list(APPEND arm_sources ${cpu}/kernels.c ${cpu}/layout.c ${cpu}/packing.c
            ${cpu}/portable/kernels.c ${cpu}/neon/kernels_dot.c ${cpu}/neon/kernels_i8mm.c
            ${base}/error.c ${base}/system.c)
set(kernels_dot.c_flags ${NEON_DOT_FLAGS})
set(kernels_i8mm.c_flags ${NEON_I8MM_FLAGS})

foreach(source IN LISTS arm_sources)
  get_filename_component(path ${source} ABSOLUTE)
  get_filename_component(name ${source} NAME)
  file(RELATIVE_PATH object ${PROJECT_SOURCE_DIR} ${path})
  string(MAKE_C_IDENTIFIER ${object} object)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${object}.arm.o)
  add_custom_command(
    OUTPUT ${object}
    COMMAND ${CMAKE_C_COMPILER_LAUNCHER} ${ARM_COMPILER} -std=c11 -O2 -D_GNU_SOURCE ${host_options}
            ${${name}_flags} -ffunction-sections -I${PROJECT_SOURCE_DIR}/src
            -I${PROJECT_SOURCE_DIR}/tests -MMD -MF ${object}.d -c ${path} -o ${object}
    DEPENDS ${path}
    DEPFILE ${object}.d
    COMMAND_EXPAND_LISTS VERBATIM)
  list(APPEND arm_objects ${object})
endforeach()

add_custom_command(
  OUTPUT kernel_harness_arm
  COMMAND ${ARM_COMPILER} -static -Wl,--gc-sections ${arm_objects} -lm -o kernel_harness_arm
  DEPENDS ${arm_objects})
add_custom_target(arm_harness ALL DEPENDS kernel_harness_arm)
add_test(NAME kernel_harness_arm
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/compare-arm.sh $<TARGET_FILE:kernel_harness>
                 ${CMAKE_CURRENT_BINARY_DIR}/kernel_harness_arm)
