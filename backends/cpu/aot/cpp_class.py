"""Writes a C++ header whose class has the members of the one that tfcompile generates, on top of the C interface."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from qfuse import ir
from qfuse.backends.cpu.aot.header import Buffer, Interface, c_header, c_string
from qfuse.backends.cpu.aot.library import Library
from qfuse.dialects.kernel.convention import ARENA_ALIGNMENT

IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)


class ClassName(NamedTuple):
    namespaces: Sequence[str]
    name: str

    @staticmethod
    def parse(text: str) -> "ClassName":
        *namespaces, name = parts = text.removeprefix("::").split("::")
        if not all(map(IDENTIFIER.fullmatch, parts)):
            raise ir.Error(f"expected a C++ class name, such as ns::Name, but got {text!r}")
        return ClassName(namespaces, name)


def cpp_header(library: Library, interface: Interface, cpp_class: ClassName) -> str:
    if interface.unknowns:
        raise ir.Error("the C++ class has fixed shapes; with `max_sizes`, use the C function")
    name, inputs, outputs = cpp_class.name, interface.inputs, interface.outputs
    # One allocation holds the arena, the results, and then the arguments, which the caller may bring instead.
    sizes = [library.arena_bytes, *(each.count * each.dtype.itemsize for each in (*outputs, *inputs))]
    starts = list(itertools.accumulate(size + -size % ARENA_ALIGNMENT for size in sizes))
    result_starts, arg_starts = starts[: len(outputs)], starts[len(outputs) : -1]
    arguments = "".join(
        f", {kind}{index}_data()" for kind, side in (("arg", inputs), ("result", outputs)) for index in range(len(side))
    )
    opening = "".join(f"namespace {each} {{\n" for each in cpp_class.namespaces)
    closing = "".join(f"}}  // namespace {each}\n" for each in reversed(cpp_class.namespaces))
    return f"""\
{c_header(library, interface)}
#ifndef QFUSE_{library.name}_CLASS_H_
#define QFUSE_{library.name}_CLASS_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

{opening}
// Set the arguments, call Run(), and read the results. An instance serves one thread at a time.
class {name} final {{
 public:
  enum class AllocMode {{
    ARGS_VARIABLES_RESULTS_PROFILES_AND_TEMPS,
    // The caller gives every argument's buffer, with set_argN_data.
    RESULTS_PROFILES_AND_TEMPS_ONLY,
  }};
  static constexpr std::size_t kNumArgs = {len(inputs)};
  static constexpr std::size_t kNumResults = {len(outputs)};
  static constexpr std::size_t kNumVariables = 0;

  explicit {name}(AllocMode mode = AllocMode::ARGS_VARIABLES_RESULTS_PROFILES_AND_TEMPS) {{
    const bool owns_args = mode != AllocMode::RESULTS_PROFILES_AND_TEMPS_ONLY;
    memory_.reset(new char[std::size_t(owns_args ? {starts[-1]} : {starts[len(outputs)]}) + {ARENA_ALIGNMENT}]());
    arena_ = memory_.get() + (0 - reinterpret_cast<std::uintptr_t>(memory_.get())) % {ARENA_ALIGNMENT};
    const std::size_t args[] = {_array(arg_starts)}, results[] = {_array(result_starts)};
    for (std::size_t i = 0; i != kNumArgs; ++i) args_[i] = owns_args ? arena_ + args[i] : nullptr;
    for (std::size_t i = 0; i != kNumResults; ++i) results_[i] = arena_ + results[i];
    ::{library.name}_init(arena_);
  }}

  bool Run() {{
    status_ = 0;
    for (std::size_t i = 0; i != kNumArgs; ++i) status_ = args_[i] ? status_ : -1;
    if (status_ == 0) status_ = ::{library.name}_run(arena_{arguments});
    return status_ == 0;
  }}
  // Why the last Run() failed.
  std::string error_msg() const {{
    if (status_ == {library.name.upper()}_ERROR_OUT_OF_RANGE) return "an index or a size was out of range";
    if (status_ == {library.name.upper()}_ERROR_UNSUPPORTED_CPU) return "this CPU lacks instructions that are needed";
    return status_ ? "an argument has no buffer" : "";
  }}
  // The code runs on the calling thread.
  void set_thread_pool(const void*) {{}}

  int num_args() const {{ return {len(inputs)}; }}
  int num_results() const {{ return {len(outputs)}; }}
  int num_variables() const {{ return 0; }}
  int arg_size(int index) const {{
    static const int sizes[] = {_array(sizes[1 + len(outputs) :])};
    return sizes[index];
  }}
  void set_arg_data(std::size_t index, const void* data) {{ args_[index] = const_cast<void*>(data); }}
  void** results() {{ return results_; }}
  const void* const* results() const {{ return results_; }}
{_members("arg", inputs)}{_members("result", outputs)}
 private:
  std::unique_ptr<char[]> memory_;
  char* arena_;
  void* args_[kNumArgs + 1];
  void* results_[kNumResults + 1];
  int status_ = 0;
}};

{closing}
#endif
"""


def _array(numbers: Sequence[int]) -> str:
    """C++ has no empty arrays."""
    return "{" + ", ".join(map(str, numbers or [0])) + "}"


def _members(kind: str, buffers: Sequence[Buffer]) -> str:
    lookups = "".join(f"    if (name == {c_string(each.name)}) return {index};\n" for index, each in enumerate(buffers))
    text = f"""\
  void* {kind}_data(std::size_t index) {{ return {kind}s_[index]; }}
  const void* {kind}_data(std::size_t index) const {{ return {kind}s_[index]; }}
  int Lookup{kind.title()}Index(const std::string&{" name" * bool(buffers)}) const {{
{lookups}    return -1;
  }}
"""
    taken = {f"{kind}_data", f"{kind}_size"}
    for index, buffer in enumerate(buffers):
        text += _accessors(f"{kind}{index}", kind, index, buffer)
        stem = f"{kind}_{buffer.name}"
        members = {stem + suffix for suffix in ("", "_data", "_size", "_count")}
        if buffer.name and IDENTIFIER.fullmatch(stem) and not members & taken:
            text += _accessors(stem, kind, index, buffer)
            taken |= members
    return text


def _accessors(stem: str, kind: str, index: int, buffer: Buffer) -> str:
    type, slot = buffer.c_type, f"{kind}s_[{index}]"
    parameters = ", ".join(f"std::size_t dim{axis}" for axis in range(len(buffer.shape)))
    offset = "dim0" if buffer.shape else "0"
    for axis, size in enumerate(buffer.shape[1:], 1):
        offset = f"({offset} * {size} + dim{axis})"
    setter = f"  void set_{stem}_data(const void* data) {{ set_arg_data({index}, data); }}\n" * (kind == "arg")
    return f"""
{setter}  {type}* {stem}_data() {{ return static_cast<{type}*>({slot}); }}
  const {type}* {stem}_data() const {{ return static_cast<const {type}*>({slot}); }}
  {type}& {stem}({parameters}) {{ return {stem}_data()[{offset}]; }}
  const {type}& {stem}({parameters}) const {{ return {stem}_data()[{offset}]; }}
  int {stem}_size() const {{ return {buffer.count * buffer.dtype.itemsize}; }}
  int {stem}_count() const {{ return {buffer.count}; }}
"""
