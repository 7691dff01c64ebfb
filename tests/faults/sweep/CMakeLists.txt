file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(apus_sweep ${sources})
target_link_libraries(apus_sweep PRIVATE apus_program test_support)
foreach(name main budget_alloc budget_resize budget_charge calloc pthread_create arena_alloc
             arena_copy buffer_reserve buffer_extend buffer_append open openat opendir readdir
             stat fstat read pread write fsync renameat fopen fgets lstat fstatat faccessat mkdir
             fchmod flock unlinkat getaddrinfo socket listen system_program_size)
  target_link_options(apus_sweep PRIVATE LINKER:--wrap=${name})
endforeach()
add_test(NAME fault_sweep COMMAND apus_sweep)
