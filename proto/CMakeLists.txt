# Only the generated code, which is all that clang-tidy needs of a build.
add_custom_target(tenure-generated)

# tenure_proto_library(NAME [GRPC] PROTOS ... DEPS ...): the messages of PROTOS, or their gRPC
# stubs. Generated headers are included by the path of their .proto from the repository's root.
function(tenure_proto_library name)
  cmake_parse_arguments(arg GRPC "" "PROTOS;DEPS" ${ARGN})
  set(output_directory ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${output_directory})
  set(suffix pb)
  set(flags --cpp_out ${output_directory})
  if(arg_GRPC)
    set(suffix grpc.pb)
    set(flags --grpc_out ${output_directory}
              --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
  endif()
  set(sources)
  foreach(proto IN LISTS arg_PROTOS)
    cmake_path(ABSOLUTE_PATH proto)
    cmake_path(RELATIVE_PATH proto BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE stem)
    cmake_path(REPLACE_EXTENSION stem ${suffix})
    # Any may import any other. protoc's own list of a file's imports breaks on a path with spaces.
    add_custom_command(
      OUTPUT ${output_directory}/${stem}.cc ${output_directory}/${stem}.h
      COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} ${flags} ${proto}
      DEPENDS ${arg_PROTOS})
    list(APPEND sources ${output_directory}/${stem}.cc)
  endforeach()
  tenure_library(${name} SOURCES ${sources} DEPS protobuf::libprotobuf ${arg_DEPS})
  target_include_directories(${name} SYSTEM PUBLIC ${output_directory})
  add_custom_target(${name}_code DEPENDS ${sources})
  add_dependencies(${name} ${name}_code)
  add_dependencies(tenure-generated ${name}_code)
endfunction()

file(GLOB protos CONFIGURE_DEPENDS *.proto)
tenure_proto_library(tenure_proto PROTOS ${protos})
target_compile_options(tenure_proto PRIVATE ${tenure_lto_compile_options})
tenure_proto_library(tenure_proto_grpc GRPC PROTOS gcs.proto DEPS tenure_proto gRPC::grpc++)
