# CPack runs this on the installed tree, before it packs it.
set(tree ${CPACK_TEMPORARY_DIRECTORY})

if(CPACK_GENERATOR STREQUAL "TGZ")
  execute_process(COMMAND ${CMAKE_CURRENT_LIST_DIR}/carry-libraries.sh ${tree}
                  COMMAND_ERROR_IS_FATAL ANY)
  return()
endif()

# Debian has its own places for these.
set(share ${tree}/usr/share)
file(COPY ${CMAKE_CURRENT_LIST_DIR}/../deploy/apus.conf DESTINATION ${tree}/etc/apus)
file(RENAME ${share}/zsh/site-functions ${share}/zsh/vendor-completions)
file(RENAME ${share}/doc/apus/LICENSE ${share}/doc/apus/copyright)
execute_process(COMMAND gzip -9n ${share}/man/man1/apus.1 COMMAND_ERROR_IS_FATAL ANY)
