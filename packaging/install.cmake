# What `make install` copies. No file names the prefix, so the tree works wherever it is put.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(generated ${PROJECT_BINARY_DIR}/generated)
set(data ${CMAKE_INSTALL_DATADIR})
file(MAKE_DIRECTORY ${generated})

# Installs what the program prints when it is given the remaining arguments.
function(install_output name destination)
  add_custom_command(OUTPUT ${generated}/${name} COMMAND apus ${ARGN} > ${generated}/${name}
                     DEPENDS apus)
  set(printed_files ${printed_files} ${generated}/${name} PARENT_SCOPE)
  install(FILES ${generated}/${name} DESTINATION ${destination})
endfunction()

install_output(apus.1 ${CMAKE_INSTALL_MANDIR}/man1 manual)
install_output(apus ${data}/bash-completion/completions completions bash)
install_output(_apus ${data}/zsh/site-functions completions zsh)
install_output(apus.fish ${data}/fish/vendor_completions.d completions fish)
add_custom_target(installed_files ALL DEPENDS ${printed_files} apus_static apus_shared)

install(TARGETS apus)
install(TARGETS apus_static apus_shared EXPORT apus INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/apus.h TYPE INCLUDE)

set(cmake_files ${CMAKE_INSTALL_LIBDIR}/cmake/apus)
install(EXPORT apus NAMESPACE apus:: FILE apus-config.cmake DESTINATION ${cmake_files})
write_basic_package_version_file(${generated}/apus-config-version.cmake
                                 COMPATIBILITY SameMajorVersion)
install(FILES ${generated}/apus-config-version.cmake DESTINATION ${cmake_files})

file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR}
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN dependency_flags " " private_flags)
configure_file(packaging/apus.pc.in ${generated}/apus.pc @ONLY)
install(FILES ${generated}/apus.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(FILES README.md LICENSE TYPE DOC)
install(DIRECTORY docs deploy examples TYPE DOC)
install(FILES deploy/apus.service DESTINATION lib/systemd/system)
# Only a prefix that systemd searches gets the settings, and those that are there stay.
install(CODE "set(settings [[${PROJECT_SOURCE_DIR}/deploy/apus.conf]])" CODE [[
  if(CMAKE_INSTALL_PREFIX MATCHES "^/usr(/local)?$" AND NOT EXISTS "$ENV{DESTDIR}/etc/apus/apus.conf")
    file(INSTALL "${settings}" DESTINATION /etc/apus)
  endif()]])
