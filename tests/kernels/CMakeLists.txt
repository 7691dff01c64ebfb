add_executable(kernel_harness harness.c cases.c draw.c product_cases.c)
target_include_directories(kernel_harness PRIVATE ..)
target_link_libraries(kernel_harness PRIVATE apus_library)
add_test(NAME kernel_harness COMMAND kernel_harness)

# The AVX-512 kernels once more, under other names, for processors that have only AVX2.
# Sanitized builds have an unsigned char, with which gcc 12 miscompiles the blends that SIMDe uses.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" AND NOT APUS_SANITIZE)
  set(avx512 ${PROJECT_SOURCE_DIR}/src/backend/cpu/avx512)
  add_library(emulated_kernels OBJECT ${avx512}/kernels.c ${avx512}/kernels_vnni.c)
  target_include_directories(emulated_kernels PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(emulated_kernels PRIVATE KERNELS_AVX512=EMULATED_AVX512
                                                      KERNELS_AVX512_VNNI=EMULATED_AVX512_VNNI
                                                      KERNELS_AVX512_BF16=EMULATED_AVX512_BF16)
  target_compile_options(emulated_kernels PRIVATE ${AVX2_FLAGS} -Wno-psabi
                         -include ${CMAKE_CURRENT_SOURCE_DIR}/emulation.h)
  target_link_libraries(kernel_harness PRIVATE emulated_kernels)
  target_compile_definitions(kernel_harness PRIVATE HAS_EMULATED_KERNELS)
  include(arm.cmake)
endif()
