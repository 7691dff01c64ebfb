pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC .)
set_property(SOURCE support/samples.c PROPERTY COMPILE_DEFINITIONS
             TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(test_support PUBLIC apus_library PkgConfig::CMOCKA)

# Outside gpu/, tests are of the CPU, on a machine with a card too.
add_library(hidden_cards OBJECT hide_cards.c)

# unit/ holds cmocka programs. drivers/ holds programs that let the Python tests set one part of
# the library beside its oracle.
file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.c)
file(GLOB driver_sources CONFIGURE_DEPENDS drivers/*.c)
foreach(source IN LISTS unit_sources driver_sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE hidden_cards test_support)
  if(source IN_LIST unit_sources)
    add_test(NAME ${name} COMMAND ${name})
  endif()
endforeach()

# These also run under ThreadSanitizer.
set(threaded_tests test_interleaving test_engine test_prompt_cache test_disk_cache test_thread_pool)
add_custom_target(threaded_tests DEPENDS ${threaded_tests})
set_tests_properties(${threaded_tests} PROPERTIES LABELS threaded)

target_link_options(test_container PRIVATE LINKER:--wrap=fopen)

# Its patches come from the test, and on a machine with a card it may use that.
set_property(TARGET tower_driver PROPERTY LINK_LIBRARIES apus_library)
target_link_options(tower_driver PRIVATE LINKER:--wrap=media_read_rows)

add_executable(apus_faulty faults/faulty_step.c)
target_link_libraries(apus_faulty PRIVATE apus_program)
target_link_options(apus_faulty PRIVATE
                    LINKER:--wrap=model_step_picking,--wrap=model_advance_encoding)

add_executable(apus_scripted faults/scripted_model.c)
target_link_libraries(apus_scripted PRIVATE apus_program)
target_link_options(apus_scripted PRIVATE
                    LINKER:--wrap=engine_submit,--wrap=model_picked_token,--wrap=model_fetch_row)

add_executable(apus_broken faults/broken_bits.c)
target_link_libraries(apus_broken PRIVATE apus_program)
target_link_options(apus_broken PRIVATE
                    LINKER:--wrap=sequence_reject,--wrap=model_step,--wrap=model_step_picking)

add_subdirectory(faults/sweep)
add_subdirectory(fuzz)
add_subdirectory(kernels)
add_subdirectory(gpu)
