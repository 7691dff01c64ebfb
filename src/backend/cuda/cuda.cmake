# Adds the kernels and the real driver to the library if there is a CUDA compiler, and otherwise a
# driver that finds no card.
set(cuda_folder ${CMAKE_CURRENT_LIST_DIR})

if(APUS_CUDA AND NOT CMAKE_CUDA_COMPILER)
  find_program(nvcc_program nvcc PATHS /usr/local/cuda/bin /opt/cuda/bin NO_CACHE)
  if(nvcc_program)
    set(CMAKE_CUDA_COMPILER ${nvcc_program} CACHE FILEPATH "")
  elseif(NOT APUS_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "APUS_CUDA is ON, but nvcc is not on PATH")
  endif()
endif()

# Sets nvcc_version, and nvcc_fault if it cannot be used. Each toolkit refuses a newer GCC than it
# knows, and distributions ship such pairs.
function(examine_nvcc)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE banner)
  string(REGEX MATCH "release ([0-9]+\\.[0-9]+)" banner "${banner}")
  set(nvcc_version "${CMAKE_MATCH_1}" PARENT_SCOPE)
  if(NOT CMAKE_MATCH_1 VERSION_GREATER_EQUAL 12.0)
    set(nvcc_fault "nvcc ${CMAKE_MATCH_1} is older than 12.0" PARENT_SCOPE)
    return()
  endif()
  if(DEFINED ENV{CUDAHOSTCXX})
    set(host_option -ccbin $ENV{CUDAHOSTCXX})
  elseif(CMAKE_CUDA_HOST_COMPILER)
    set(host_option -ccbin ${CMAKE_CUDA_HOST_COMPILER})
  endif()
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} ${host_option} -x cu -c /dev/null
                          -o ${CMAKE_BINARY_DIR}/CMakeFiles/empty.cu.o
                  RESULT_VARIABLE status OUTPUT_VARIABLE complaint ERROR_VARIABLE complaint)
  if(NOT status EQUAL 0)
    string(REGEX MATCH "[^\n]*(error|fatal)[^\n]*" complaint "${complaint}")
    set(nvcc_fault "nvcc does not work here (${complaint}). CUDAHOSTCXX can name another g++ for it"
        PARENT_SCOPE)
  endif()
endfunction()

set(APUS_HAS_CUDA OFF)
if(APUS_CUDA AND CMAKE_CUDA_COMPILER)
  examine_nvcc()
  if(NOT nvcc_fault)
    set(APUS_HAS_CUDA ON)
  elseif(APUS_CUDA STREQUAL "AUTO")
    message(WARNING "Apus is built without CUDA, because ${nvcc_fault}")
  else()
    message(FATAL_ERROR "APUS_CUDA is ON, but ${nvcc_fault}")
  endif()
endif()

if(NOT APUS_HAS_CUDA)
  target_sources(apus_library PRIVATE ${cuda_folder}/runtime/absent.c)
  return()
endif()

# Code for 8.0 runs on every 8.x. Its PTX serves any card that has no code of its own here.
set(cuda_architectures 80 90a-real)
if(nvcc_version VERSION_GREATER_EQUAL 12.8)
  list(APPEND cuda_architectures 120-real)
endif()
if(CMAKE_CUDA_ARCHITECTURES)
  set(cuda_architectures ${CMAKE_CUDA_ARCHITECTURES})
endif()

# Older versions of CMake cannot spell 90a, so the targets are given as flags.
set(cuda_options -std=c++17 -fmad=false -lineinfo)
foreach(architecture IN LISTS cuda_architectures)
  string(REGEX REPLACE "-.*" "" number ${architecture})
  if(NOT number MATCHES "^([89][0-9]|1[0-9][0-9])[af]?$")
    message(FATAL_ERROR "CMAKE_CUDA_ARCHITECTURES must list numbers from 80 on, such as 86 for "
                        "compute capability 8.6, and not '${architecture}'")
  endif()
  if(NOT architecture MATCHES "-virtual")
    # Both run on the same cards, but only 90a has warpgroups.
    string(REGEX REPLACE "^90$" "90a" real ${number})
    list(APPEND cuda_options -gencode=arch=compute_${real},code=sm_${real})
  endif()
  if(NOT architecture MATCHES "-real")
    list(APPEND cuda_options -gencode=arch=compute_${number},code=compute_${number})
  endif()
endforeach()
# The stubs that nvcc writes would otherwise need libstdc++, which costs every process a megabyte.
list(APPEND cuda_options -Xcompiler=-fno-exceptions,-fno-threadsafe-statics)
if(APUS_WERROR)
  list(APPEND cuda_options -Werror=all-warnings)
endif()
set(CMAKE_CUDA_ARCHITECTURES OFF)
set_target_properties(apus_library PROPERTIES CUDA_ARCHITECTURES OFF CUDA_RUNTIME_LIBRARY None)
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

file(GLOB cuda_kernels CONFIGURE_DEPENDS ${cuda_folder}/kernels/*.cu)
add_library(apus_kernels OBJECT ${cuda_kernels})
set_target_properties(apus_kernels PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(apus_kernels PRIVATE src)
target_compile_options(apus_kernels PRIVATE ${cuda_options})
file(GLOB host_kernels CONFIGURE_DEPENDS ${cuda_folder}/kernels/host_*.cu)
set_property(SOURCE ${host_kernels} APPEND PROPERTY COMPILE_OPTIONS
             $<$<COMPILE_LANGUAGE:CUDA>:-ftz=true>)

# The static runtime loads the driver when asked, so one binary runs with or without it. It goes
# into the archive, so that a program links with the same flags either way.
set(runtime_folder ${CMAKE_BINARY_DIR}/CMakeFiles/cudart)
file(MAKE_DIRECTORY ${runtime_folder})
execute_process(COMMAND ${CMAKE_AR} xo ${CUDA_cudart_static_LIBRARY}
                WORKING_DIRECTORY ${runtime_folder} COMMAND_ERROR_IS_FATAL ANY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${CUDA_cudart_static_LIBRARY})
file(GLOB runtime_objects ${runtime_folder}/*.o)
target_sources(apus_library PRIVATE $<TARGET_OBJECTS:apus_kernels> ${runtime_objects}
                                    ${cuda_folder}/runtime/cards.c ${cuda_folder}/runtime/driver.c)
target_link_libraries(apus_library PRIVATE CUDA::cudart_static)
