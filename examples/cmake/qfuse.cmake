find_program(QFUSE qfuse REQUIRED)

# Makes the library NAME, with the header NAME.h. Further arguments are flags of `qfuse compile`.
function(qfuse_library name model)
  get_filename_component(model "${model}" ABSOLUTE)
  set(out "${CMAKE_CURRENT_BINARY_DIR}/${name}")
  add_custom_command(
    OUTPUT "${out}/${name}.o" "${out}/${name}.h"
    COMMAND "${QFUSE}" compile "${model}" "--out=${out}" "--name=${name}" ${ARGN}
    DEPENDS "${model}"
    VERBATIM)
  add_library(${name} STATIC "${out}/${name}.o" "${out}/${name}.h")
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C)
  target_include_directories(${name} PUBLIC "${out}")
endfunction()
