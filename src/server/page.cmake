# Writes the files of page/ as the rows of page.c's table. Editing one configures the build again.
set(page_type.css text/css)
set(page_type.html text/html)
set(page_type.js text/javascript)
set(page_type.svg image/svg+xml)

set(page ${CMAKE_CURRENT_LIST_DIR}/page)
file(GLOB page_files CONFIGURE_DEPENDS ${page}/*.css ${page}/*.html ${page}/*.js ${page}/*.svg)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_files})

set(page_rows "")
foreach(file IN LISTS page_files)
  cmake_path(GET file FILENAME name)
  cmake_path(GET file EXTENSION LAST_ONLY extension)
  file(READ ${file} digits HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" text "${digits}")
  string(APPEND page_rows
         "{\"${name}\", \"${page_type${extension}}; charset=utf-8\", \"${text}\"},\n")
endforeach()
file(CONFIGURE OUTPUT page/page_files.inc CONTENT "@page_rows@" @ONLY)
set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/page.c
             PROPERTY INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/page)
