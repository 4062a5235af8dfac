include(CheckCCompilerFlag)

# How the library's insides are compiled. Every multiply-add is written out, so that the order and
# rounding of each sum are the source's and not the compiler's.
add_library(trivet_internal INTERFACE)
target_link_libraries(trivet_internal INTERFACE trivet_options)
target_include_directories(trivet_internal INTERFACE
  ${PROJECT_SOURCE_DIR}/include)
target_compile_options(trivet_internal INTERFACE
  ${TRIVET_LIBRARY_FLAGS} -ffp-contract=off -fno-math-errno -fno-strict-aliasing
  $<$<OR:$<CONFIG:Release>,$<CONFIG:>>:-O2> $<$<CONFIG:MinSizeRel>:-fno-asynchronous-unwind-tables>)
foreach(isa portable wasm neon avx2 avx512)
  string(TOUPPER ${isa} name)
  target_compile_definitions(trivet_internal INTERFACE BUILT_${name}=$<IN_LIST:${isa},${TRIVET_ISAS}>)
endforeach()

option(TRIVET_F64 "Compute on f64 tensors" ON)
option(TRIVET_GRADIENTS "Build the backward calls" ON)
target_compile_definitions(trivet_internal INTERFACE
  BUILT_F64=$<BOOL:${TRIVET_F64}> BUILT_GRADIENTS=$<BOOL:${TRIVET_GRADIENTS}>)

add_subdirectory(os)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/src/os/([a-z]+/)?[^/]*$")
set(kernel_sources ${sources})
list(FILTER sources EXCLUDE REGEX "_simd\\.c$")
list(FILTER kernel_sources INCLUDE REGEX "_simd\\.c$")

# A GPU engine needs nothing to build: its driver is loaded at run time.
set(has_drivers ON)
if(EMSCRIPTEN)
  set(has_drivers OFF)
endif()
foreach(engine opencl cuda)
  string(TOUPPER ${engine} name)
  option(TRIVET_${name} "Build the ${engine} engine" ${has_drivers})
  target_compile_definitions(trivet_internal INTERFACE BUILT_${name}=$<BOOL:${TRIVET_${name}}>)
  if(NOT TRIVET_${name})
    list(FILTER sources EXCLUDE REGEX "/engine/${engine}/[^/]*$")
  endif()
endforeach()

set(embedded "")
if(TRIVET_OPENCL OR TRIVET_CUDA)
  file(GLOB_RECURSE gpu_texts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cl *arguments.h)
  set(embedded ${CMAKE_CURRENT_BINARY_DIR}/gpu_sources.c)
  add_custom_command(OUTPUT ${embedded} DEPENDS ${gpu_texts} engine/gpu/embed.cmake
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${embedded} "-DFILES=${gpu_texts}" -P engine/gpu/embed.cmake
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} VERBATIM)
else()
  list(FILTER sources EXCLUDE REGEX "/gpu/[^/]*$")
endif()

add_library(trivet_baseline OBJECT ${sources} ${embedded})
target_link_libraries(trivet_baseline PRIVATE trivet_internal)
# Only the f32 kernels get padding before functions and branch targets. Loops have it everywhere.
set(unpadded "$<$<C_COMPILER_ID:GNU>:-fno-align-functions;-fno-align-jumps>")
target_compile_options(trivet_baseline PRIVATE "${unpadded}")
set_property(SOURCE core/error.c PROPERTY COMPILE_DEFINITIONS
  TRIVET_VERSION_STRING="${PROJECT_VERSION}")
# TLS descriptors keep the dynamic loader off the list of needed libraries.
check_c_compiler_flag(-mtls-dialect=gnu2 TRIVET_HAS_TLS_DESCRIPTORS)
if(TRIVET_HAS_TLS_DESCRIPTORS AND CMAKE_SYSTEM_NAME STREQUAL Linux)
  set_property(SOURCE core/error.c PROPERTY COMPILE_OPTIONS -mtls-dialect=gnu2)
endif()
set(objects $<TARGET_OBJECTS:trivet_os> $<TARGET_OBJECTS:trivet_baseline>)

# Calls on f32 take long sums and huge values in f64, so some of those kernels always stay.
set(kernels_32 ${kernel_sources})
set(kernels_64 ${kernel_sources})
if(NOT TRIVET_F64)
  set(f32_only "/src/(gemm/|ops/(attention|conv|matmul|softmax)/|ops/norm/cpu/rows|tile/epilogue)")
  list(FILTER kernels_64 EXCLUDE REGEX ${f32_only})
  set(selecting ${sources})
  list(FILTER selecting INCLUDE REGEX ${f32_only})
  set_property(SOURCE ${selecting} APPEND PROPERTY COMPILE_DEFINITIONS F32_ONLY)
endif()

foreach(isa ${TRIVET_ISAS})
  foreach(bits 32 64)
    add_library(trivet_${isa}_f${bits} OBJECT ${kernels_${bits}})
    target_link_libraries(trivet_${isa}_f${bits} PRIVATE trivet_internal)
    trivet_use_vectors(trivet_${isa}_f${bits} ${isa} ${bits})
    list(APPEND objects $<TARGET_OBJECTS:trivet_${isa}_f${bits}>)
  endforeach()
  target_compile_options(trivet_${isa}_f64 PRIVATE "${unpadded}")
endforeach()

# Code that seldom runs is compiled for size: what drives a GPU, plans a graph, logs or tunes; the
# references; and the portable kernels if they are only there for old processors. Matrix products
# are excepted.
list(FILTER sources INCLUDE REGEX
  "/(gpu|opencl|cuda|graph)/[^/]*$|/core/(log|search|tuning_file)\\.c$|reference\\.c$")
list(FILTER sources EXCLUDE REGEX
  "/graph/(execute|plain|run)\\.c$|/(attention|conv|matmul)/(int8/)?reference\\.c$")
list(FILTER kernel_sources EXCLUDE REGEX "/gemm/(int8/)?[^/]*$")
set_property(SOURCE ${sources} PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
set_property(SOURCE ${kernel_sources} PROPERTY COMPILE_OPTIONS
  $<$<CONFIG:Release,MinSizeRel>:$<TARGET_PROPERTY:SIZE_OPTIONS>>)
# Without forced inlining, loops' counts are no constants, and two warnings are false.
set(smallest -Os -DFREE_INLINING -Wno-array-bounds -Wno-maybe-uninitialized -Wno-unknown-warning-option)
if(portable IN_LIST TRIVET_ISAS AND NOT TRIVET_ISAS STREQUAL portable)
  set_property(TARGET trivet_portable_f32 PROPERTY SIZE_OPTIONS -Os)
  set_property(TARGET trivet_portable_f64 PROPERTY SIZE_OPTIONS ${smallest})
endif()
if(NOT TRIVET_F64)
  foreach(isa ${TRIVET_ISAS})
    set_property(TARGET trivet_${isa}_f64 PROPERTY SIZE_OPTIONS ${smallest})
  endforeach()
endif()

add_library(trivet_static STATIC ${objects})
add_library(trivet::static ALIAS trivet_static)
set(libraries trivet_static)
if(EMSCRIPTEN)
  add_library(trivet::trivet ALIAS trivet_static)
  target_link_options(trivet_static INTERFACE -sSTACK_SIZE=1MB -sALLOW_MEMORY_GROWTH)
else()
  file(GLOB headers ${PROJECT_SOURCE_DIR}/include/trivet/*.h)
  trivet_add_shared_library(trivet_shared NAME trivet HEADERS ${headers} OBJECTS ${objects})
  add_library(trivet::trivet ALIAS trivet_shared)
  list(APPEND libraries trivet_shared)
endif()
set_target_properties(trivet_static PROPERTIES
  OUTPUT_NAME trivet ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
foreach(library ${libraries})
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  if(NOT WIN32)
    target_link_libraries(${library} PRIVATE ${threads} ${CMAKE_DL_LIBS} PUBLIC m)
  endif()
endforeach()
