"""Compiles a model to an object file and a header, which need no runtime, no heap and no Python.

usage: qfuse compile MODEL --out=DIR [--name=NAME] [--target_triple=T] [--target_cpu=C] [flags]
       qfuse compile --graph=G --config=C --cpp_class=ns::Name --out_header=H --out_function_object=O [flags]

The first form writes NAME.o and the C header NAME.h. The second takes tfcompile's flags, and writes its C++ class.

example: qfuse compile kws.tflite --out=build --target_triple=thumbv7em-none-eabihf --target_cpu=cortex-m4
"""

import re
import sys
from pathlib import Path

from absl import flags

from qfuse import ir
from qfuse.api.export import export
from qfuse.api.loading import ModelFile
from qfuse.api.regions import fused_regions
from qfuse.backends.cpu.aot.cpp_class import ClassName, cpp_header
from qfuse.backends.cpu.aot.header import c_header
from qfuse.tools.cli import compile_flags, target_flags
from qfuse.tools.files import write_together

_TEXT_FLAGS = {
    "out": "The folder for NAME.o and NAME.h. It is made if it is missing.",
    "name": "The C identifier that starts the symbols. By default it comes from the class or the model's file name.",
    "graph": "The model, as tfcompile names it.",
    "cpp_class": "Write a C++ header, with tfcompile's class under this name.",
    "out_header": "The header to write, in place of the one in --out.",
    "out_function_object": "The object file to write, in place of the one in --out.",
}


def define_flags(values: flags.FlagValues) -> None:
    for name, help in _TEXT_FLAGS.items():
        flags.DEFINE_string(name, None, help, flag_values=values)
    flags.DEFINE_alias("entry_point", "name", values)
    flags.DEFINE_bool("experimental_quantize", False, "Print the fused quantized regions on standard error.", values)
    flags.DEFINE_bool("gen_name_to_index", False, "Accepted from tfcompile. The lookups are always there.", values)
    target_flags.define(values)
    compile_flags.define(values, without=("threads", "cache"))


def execute(path: str, values: flags.FlagValues) -> None:
    if not (values.out or (values.out_header and values.out_function_object)):
        raise ir.Error("name a folder with --out, or both files with --out_header and --out_function_object")
    cpp_class = None if values.cpp_class is None else ClassName.parse(values.cpp_class)
    name = _default_name(path, cpp_class) if values.name is None else values.name
    machines = target_flags.machines(values)
    options = compile_flags.options_of(values)
    if values.experimental_quantize:
        print(fused_regions(path, values.config), file=sys.stderr)
    library, interface, fixed = export(ModelFile.read(path), options, name, machines, values.optimize)
    header = cpp_header(library, interface, cpp_class) if cpp_class else c_header(library, interface)
    if values.out:
        try:
            Path(values.out).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ir.Error(f"cannot make the folder: {error.strerror}", ir.Location(values.out)) from None
    write_together(
        (values.out_function_object or str(Path(values.out, f"{name}.o")), library.object_code),
        (values.out_header or str(Path(values.out, f"{name}.h")), header.encode()),
    )
    machine = machines[0]
    if machine.triple.startswith("riscv") and not machine.cpu and "+m" not in machine.features.split(","):
        print("note: the code multiplies in software; a triple that starts as riscv32imc does not", file=sys.stderr)
    for spec, shape in fixed:
        note = f"{spec.name!r} has free sizes, and the code takes only {list(shape)}"
        print(f"note: {note}; --input_shapes chooses others, and --max_sizes keeps them free", file=sys.stderr)


def _default_name(path: str, cpp_class: ClassName | None) -> str:
    words = "_".join([*cpp_class.namespaces, cpp_class.name]) if cpp_class else Path(path).stem
    name = re.sub(r"\W", "_", words, flags=re.ASCII)
    return name if name[:1].isalpha() else f"model_{name}"
