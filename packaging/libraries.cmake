# libapus.a and libapus.so. Both hold one object: src/api/ linked with all that it calls, in which
# every name but the header's is then made local, so that none can clash with a program's own.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/apus.h)
file(READ include/apus.h header)
string(REGEX MATCHALL "apus_[a-z0-9_]+" public_names "${header}")
list(TRANSFORM public_names PREPEND --keep-global-symbol=)

set(api_objects "$<FILTER:$<TARGET_OBJECTS:apus_library>,INCLUDE,src/api/[^/]*$>")
set(public_object ${PROJECT_BINARY_DIR}/CMakeFiles/apus.o)
add_custom_command(
  OUTPUT ${public_object}
  COMMAND ${CMAKE_LINKER} --relocatable --force-group-allocation -o ${public_object}
          ${api_objects} $<TARGET_FILE:apus_library>
  COMMAND ${CMAKE_OBJCOPY} ${public_names} ${public_object}
  DEPENDS apus_library
  COMMAND_EXPAND_LISTS VERBATIM)
# Without a target of its own, Make would write the object twice at once.
add_custom_target(apus_public_object DEPENDS ${public_object})

add_library(apus_static STATIC ${public_object})
add_library(apus_shared SHARED ${public_object})
foreach(library apus_static apus_shared)
  add_dependencies(${library} apus_public_object)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME apus LINKER_LANGUAGE C)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
endforeach()
set_target_properties(apus_static PROPERTIES EXPORT_NAME static)
set_target_properties(apus_shared PROPERTIES EXPORT_NAME apus VERSION ${PROJECT_VERSION}
                                             SOVERSION ${PROJECT_VERSION_MAJOR})

# As plain flags, so that a user of the shared library needs nobody else's development files.
set(dependency_flags ${LIBRARY_DEPS_LDFLAGS} -pthread -lm)
list(REMOVE_DUPLICATES dependency_flags)
target_link_libraries(apus_static INTERFACE ${dependency_flags})
target_link_libraries(apus_shared PRIVATE ${dependency_flags})
