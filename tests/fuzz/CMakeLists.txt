# Any build with AddressSanitizer gets the fuzzer, from the objects that it has anyway. Only with
# APUS_FUZZ do they report coverage; without it libFuzzer mutates the seeds blindly.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL ${sources}) # The linter finds them in any build.
target_link_libraries(fuzz_targets PUBLIC test_support)
if(NOT APUS_SANITIZE MATCHES address)
  return()
endif()

file(GLOB clang_libraries /usr/lib/llvm-*/lib/clang/*/lib/linux)
find_library(LIBFUZZER clang_rt.fuzzer_no_main-${CMAKE_SYSTEM_PROCESSOR} HINTS ${clang_libraries}
             REQUIRED)

add_executable(apus_fuzz)
target_link_libraries(apus_fuzz PRIVATE fuzz_targets apus_program test_support ${LIBFUZZER} stdc++)
target_link_options(apus_fuzz PRIVATE LINKER:--wrap=main,--wrap=generation_respond
                    LINKER:--wrap=http_header,--wrap=http_add_header,--wrap=http_client_left
                    LINKER:--wrap=http_get_json)

foreach(target json safetensors config folder tokenizer text jinja schema reply chat completions
               messages responses disk conversation sse exif image sound listing)
  set(runs 1500)
  if(target STREQUAL folder) # Each run loads a model.
    set(runs 200)
  endif()
  add_test(NAME fuzz_${target} COMMAND apus_fuzz ${target} -seed=1 -runs=${runs} -keep_seed=1)
endforeach()
