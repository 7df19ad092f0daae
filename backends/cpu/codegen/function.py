"""Writes the text of one LLVM function.

Integers that address memory are affine expressions over SSA values. They stay symbolic until they are needed, so
constant parts end up as displacements. A pure instruction that was already emitted is reused.
A free size becomes one more parameter, after all the others, unless the function can compute it from the unknowns.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from qfuse import ir
from qfuse.backends.cpu.targets import PORTABLE, Target
from qfuse.ir.affine import Variable

Index = ir.AffineExpr
_FLOAT_NAMES = {"f16": "half", "f32": "float", "f64": "double"}
_BITS = {"half": 16, "float": 32, "double": 64, "ptr": 64}


class Value(NamedTuple):
    """`lanes` is 0 for a scalar."""

    name: str
    element: str
    lanes: int = 0

    @property
    def type(self) -> str:
        return type_text(self.element, self.lanes)

    @property
    def bits(self) -> int:
        return _BITS.get(self.element) or int(self.element[1:])

    @property
    def suffix(self) -> str:
        """The type as the name of an overloaded intrinsic spells it."""
        element = self.element if self.element.startswith("i") else f"f{self.bits}"
        return f"v{self.lanes}{element}" if self.lanes else element

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def type_text(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes else element


def element_name(type: ir.Type) -> str:
    element = ir.element_type(type)
    if isinstance(element, ir.IntegerType | ir.IndexType):
        return f"i{getattr(element, 'width', 64)}"
    if str(element) not in _FLOAT_NAMES:
        raise ir.Error(f"values of type '{type}' cannot be compiled")
    return _FLOAT_NAMES[str(element)]


def constant(number: float, element: str, lanes: int = 0) -> Value:
    if element.startswith("i"):
        text = str(int(number))
    else:
        # LLVM spells every float as the bits of the double that equals it.
        rounded = struct.unpack("f", struct.pack("f", number))[0] if element == "float" else number
        text = f"0x{struct.pack('>d', rounded).hex()}"
    return Value(f"splat ({element} {text})" if lanes else text, element, lanes)


def constants(numbers: Sequence[float], element: str) -> Value:
    return Value(f"<{', '.join(str(constant(number, element)) for number in numbers)}>", element, len(numbers))


def like(number: float, value: Value) -> Value:
    return constant(number, value.element, value.lanes)


class Function:
    def __init__(self, target: Target = PORTABLE) -> None:
        self._has_512_bits = target.native and target.vector_bytes == 64
        self._is_embedded, self._address = target.embedded, f"i{target.address_bits}"
        # Otherwise LLVM may give each constant distance from a moving pointer a register of its own.
        self.hides_pointers = False
        self.parameters: list[Value] = []
        self._lines: list[str] = ["entry:"]
        self._block = "entry"
        self._count = 0
        self._emitted: dict[str, Value] = {}
        self._variables: list[Value] = []
        self._exits: dict[str, str] = {}
        self._spares: dict[int, Value] = {}
        self.size_parameters: dict[ir.FreeSize, Value] = {}
        self.compute_size: Callable[[int], Value] | None = None

    def text(self, name: str, result: str = "void", linkage: str = "internal") -> str:
        parameters = ", ".join(map(str, (*self.parameters, *self.size_parameters.values())))
        header = f"define {linkage} {result} @{name}({parameters}) noinline nounwind {{"
        exits = (f"{label}:\n{statement}\nret void" for statement, label in self._exits.items())
        end = [] if self._lines[-1].startswith(("ret", "br", "unreachable")) else ["ret void"]
        return "\n".join([header, *self._lines, *end, *exits, "}\n"])

    def parameter(self, element: str) -> Value:
        self.parameters.append(Value(f"%p{len(self.parameters)}", element))
        return self.parameters[-1]

    def fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def statement(self, text: str) -> None:
        self._lines.append(text)

    def effect(self, text: str, element: str, lanes: int = 0) -> Value:
        """An instruction that is emitted each time."""
        value = Value(self.fresh("%v"), element, lanes)
        self._lines.append(f"{value.name} = {text}")
        return value

    def pure(self, text: str, element: str, lanes: int = 0) -> Value:
        if text not in self._emitted:
            self._emitted[text] = self.effect(text, element, lanes)
        return self._emitted[text]

    def alloca(self, type: str, alignment: int = 8) -> Value:
        slot = Value(self.fresh("%v"), "ptr")
        self._lines[0] += f"\n{slot.name} = alloca {type}, align {alignment}"
        return slot

    def spare(self, size: int) -> Value:
        """Bytes on the stack whose contents never matter."""
        if size not in self._spares:
            self._spares[size] = self.alloca(f"[{size} x i8]")
        return self._spares[size]

    def binary(self, opcode: str, lhs: Value, rhs: Value | float) -> Value:
        rhs = rhs if isinstance(rhs, Value) else like(rhs, lhs)
        return self.pure(f"{opcode} {lhs}, {rhs.name}", "i1" if "cmp" in opcode else lhs.element, lhs.lanes)

    def cast(self, opcode: str, value: Value, element: str) -> Value:
        if value.element == element:
            return value
        return self.pure(f"{opcode} {value} to {type_text(element, value.lanes)}", element, value.lanes)

    def resize(self, value: Value, element: str, unsigned: bool = False) -> Value:
        return self.cast("trunc" if int(element[1:]) < value.bits else "zext" if unsigned else "sext", value, element)

    def reinterpret(self, value: Value, element: str) -> Value:
        """The same bits as a vector of other elements."""
        lanes = max(value.lanes, 1) * value.bits // Value("", element).bits
        return (
            value
            if value.element == element
            else self.pure(f"bitcast {value} to {type_text(element, lanes)}", element, lanes)
        )

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return self.pure(f"select {condition}, {if_true}, {if_false}", if_true.element, if_true.lanes)

    def intrinsic(self, name: str, result: Value, *arguments: Value) -> Value:
        """Calls `llvm.<name>`, which gives a value of the type of `result`."""
        return self.pure(
            f"call {result.type} @llvm.{name}({', '.join(map(str, arguments))})", result.element, result.lanes
        )

    def overloaded(self, name: str, first: Value, *rest: Value | float) -> Value:
        others = (each if isinstance(each, Value) else like(each, first) for each in rest)
        return self.intrinsic(f"{name}.{first.suffix}", first, first, *others)

    def call(self, callee: str, result: str, *arguments: Value) -> Value:
        text = f"call {result} {callee}({', '.join(map(str, arguments))})"
        if result != "void":
            return self.effect(text, result)
        self.statement(text)
        return Value("", "void")

    def shuffle(self, picks: Sequence[int | None], first: Value, second: Value | None = None) -> Value:
        """A lane that picks None must not be used."""
        if list(picks) == list(range(first.lanes)):
            return first
        # LLVM 22 gives a wrong second lane if it selects from 8 lanes of 64 bits whose last 7 are copies.
        is_wide = self._has_512_bits and first.element in ("i64", "double") and len(picks) % 8 == 0
        groups = [picks[start : start + 8] for start in range(0, len(picks), 8)] if is_wide else []
        is_at_risk = any(group[0] != group[1] and len(set(group[1:])) == 1 and None not in group for group in groups)
        if is_at_risk and len(groups) > 1:
            return self.concatenate([self.shuffle(group, first, second) for group in groups])
        mask = ", ".join([f"i32 {'poison' if pick is None else pick}" for pick in picks])
        shuffled = self.pure(
            f"shufflevector {first}, {second or first.type + ' poison'}, <{len(picks)} x i32> <{mask}>",
            first.element,
            len(picks),
        )
        return self._hidden(shuffled) if is_at_risk else shuffled

    def apart(self, value: Value) -> Value:
        """Hides a vector of 64 bytes behind an empty `asm`. LLVM 22 hangs on some shuffles of arithmetic on those."""
        if not self._has_512_bits or (value.element, value.lanes) != ("i8", 64):
            return value
        return self._hidden(value)

    def _hidden(self, value: Value) -> Value:
        return self.pure(f'call {value.type} asm "", "=v,0"({value})', value.element, value.lanes)

    def pinned(self, value: Value, registers: str = "r") -> Value:
        """Passes the value through an empty `asm`, so that LLVM must compute it here, and cannot merge it with a use.

        `registers` is the `asm`'s constraint.
        """
        text = f'call {value.type} asm sideeffect "", "={registers},0"({value})'
        return self.effect(text, value.element, value.lanes)

    def pinned_together(self, values: Sequence[Value], registers: str) -> list[Value]:
        """As `pinned`, but none is used before all are computed."""
        if len(values) == 1:
            return [self.pinned(values[0], registers)]
        constraints = ",".join([f"={registers}"] * len(values) + list(map(str, range(len(values)))))
        type, arguments = f"{{{', '.join(each.type for each in values)}}}", ", ".join(map(str, values))
        whole = self.effect(f'call {type} asm sideeffect "", "{constraints}"({arguments})', type)
        return [self.effect(f"extractvalue {whole}, {index}", *each[1:]) for index, each in enumerate(values)]

    def blend(self, parts: Sequence[Value], sources: Sequence[int]) -> Value:
        """Each lane comes from the same lane of the part that `sources` names."""
        result = parts[0]
        for index, part in enumerate(parts[1:], 1):
            result = self.shuffle(
                [lane + part.lanes * (own == index) for lane, own in enumerate(sources)], result, part
            )
        return result

    def concatenate(self, parts: Sequence[Value]) -> Value:
        """Joins vectors of one type."""
        if len(parts) == 1:
            return parts[0]
        half = 1 << (len(parts) - 1).bit_length() - 1
        first, second = self.concatenate(parts[:half]), self.concatenate(parts[half:])
        widened = self.shuffle([min(lane, second.lanes - 1) for lane in range(first.lanes)], second)
        return self.shuffle(range(first.lanes + second.lanes), first, widened)

    def vector(self, scalars: Sequence[Value]) -> Value:
        result = Value("poison", scalars[0].element, len(scalars))
        for lane, scalar in enumerate(scalars):
            result = self.pure(f"insertelement {result}, {scalar}, i32 {lane}", result.element, result.lanes)
        return result

    def splat(self, scalar: Value, lanes: int) -> Value:
        return self.shuffle([0] * lanes, self.vector([scalar])) if lanes else scalar

    def offset(self, pointer: Value, byte_offset: Index | int) -> Value:
        if isinstance(byte_offset, ir.FreeSize):
            byte_offset = self.size(byte_offset)
        if isinstance(byte_offset, Index):
            if byte_offset.terms:
                varying = self.integer(Index(byte_offset.terms), self._address)
                pointer = self.pure(f"getelementptr i8, {pointer}, {varying}", "ptr")
                if self.hides_pointers:
                    pointer = self.pure(f'call ptr asm "", "=r,0"({pointer})', "ptr")
            return self.offset(pointer, byte_offset.constant)
        return self.pure(f"getelementptr i8, {pointer}, i64 {byte_offset}", "ptr") if byte_offset else pointer

    def load(self, pointer: Value, element: str, lanes: int = 0, reuse: bool = True) -> Value:
        """With `reuse`, the memory must not change while the function runs."""
        text = f"load {type_text(element, lanes)}, {pointer}, align {self._alignment(element)}"
        return (self.pure if reuse else self.effect)(text, element, lanes)

    def store(self, value: Value, pointer: Value) -> None:
        self.statement(f"store {value}, {pointer}, align {self._alignment(value.element)}")

    def _alignment(self, element: str) -> int:
        """Some small CPUs would otherwise load and store a byte at a time."""
        return min(-(-Value("", element).bits // 8), 4) if self._is_embedded else 1

    def index(self, value: Value) -> Index:
        """An i64, or an integer as wide as an address, as an index."""
        if not value.name.startswith("%"):
            return Index.of(int(value.name))
        self._variables.append(value)
        return Index(((Variable("d", len(self._variables) - 1), 1),))

    def size(self, size: int) -> Index:
        """A number or a free size as an index."""
        if not isinstance(size, ir.FreeSize):
            return Index.of(size)
        factor, core = size.factored()
        if self.compute_size:
            value = self.compute_size(core)
        else:
            value = self.size_parameters.setdefault(core, Value(f"%s{len(self.size_parameters)}", "i64"))
        known = Index(((Variable("d", self._variables.index(value)), 1),)) if value in self._variables else None
        return (known or self.index(value)) * factor + int(size.constant)

    def integer(self, index: Index | int, element: str = "i64") -> Value:
        """An index as an integer. Whatever is divided must not be negative."""
        index = Index.of(index)
        index = Index(index.terms) + self.size(index.constant) if isinstance(index.constant, ir.FreeSize) else index
        parts = []
        for term, factor in index.terms:
            if isinstance(term, Variable):
                value = self.resize(self._variables[term.position], element)
            else:
                lhs = term.lhs + term.rhs - 1 if term.kind == "ceildiv" else term.lhs
                opcode = {"*": "mul", "mod": "urem"}.get(term.kind, "udiv")
                value = self.binary(opcode, self.integer(lhs, element), self.integer(term.rhs, element))
            parts.append(value if factor == 1 else self.binary("mul", value, self.integer(factor, element)))
        total, *rest = parts + [constant(index.constant, element)] * (bool(index.constant) or not parts)
        for part in rest:
            total = self.binary("add", total, part)
        return total

    def minimum(self, first: Index, second: Index | int) -> Index:
        """Neither may be negative."""
        return self.index(self.overloaded("umin", *(self.integer(each, self._address) for each in (first, second))))

    def label(self, name: str) -> None:
        self._lines.append(f"{name}:")
        self._block = name

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Code that does not dominate what follows."""
        count = len(self._emitted)
        yield
        while len(self._emitted) > count:
            self._emitted.popitem()

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Code that runs if the condition holds. It may end with `ret`."""
        then, after = self.fresh("then"), self.fresh("after")
        self.statement(f"br {condition}, label %{then}, label %{after}")
        self.label(then)
        with self.scope():
            yield
        if not self._lines[-1].startswith(("ret", "br")):
            self.statement(f"br label %{after}")
        self.label(after)

    def return_if(self, conditions: Sequence[Value], result: Value, pointer: Value) -> None:
        """Stores the result through a pointer from the entry block, and returns, if any holds.

        The exits are shared, since LLVM takes long over thousands of them.
        """
        new = [each for each in dict.fromkeys(conditions) if f"not {each}" not in self._emitted]
        if new:
            self._emitted |= {f"not {each}": each for each in new}
            any_holds, after = functools.reduce(functools.partial(self.binary, "or"), new), self.fresh("after")
            exit = self._exits.setdefault(f"store {result}, {pointer}", self.fresh("exit"))
            self.statement(f"br {any_holds}, label %{exit}, label %{after}")
            self.label(after)

    def loop(
        self,
        count: Index | int,
        body: Callable[[Index, list[Value]], Sequence[Value] | None],
        carried: Sequence[Value] = (),
        end: Value | None = None,
    ) -> list[Value]:
        """Runs `body(counter, carried)`, which gives the next carried values, `count` times.

        If the first of them ends as `end`, and not before, the loop needs no register for a counter.
        """
        count = count if isinstance(count, Index) else self.size(count)
        if not count.terms and count.constant <= 1:
            return list(body(Index(), list(carried)) or () if count.constant == 1 else carried)
        trips, before = self.integer(count, self._address), self._block
        head, after = self.fresh("loop"), self.fresh("after")
        guard = (
            f"br {self.binary('icmp sgt', trips, 0)}, label %{head}, label %{after}"
            if count.terms
            else f"br label %{head}"
        )
        self.statement(guard)
        self.label(head)
        start = len(self._lines)
        counter, *current = (Value(self.fresh("%v"), value.element, value.lanes) for value in (trips, *carried))
        with self.scope():
            following = list(body(self.index(counter), current) or ())
            advanced = self.binary("add nuw", counter, 1)
            goes_on = self.binary("icmp ne", following[0], end) if end else self.binary("icmp ne", advanced, trips)
            self.statement(f"br {goes_on}, label %{head}, label %{after}")
        last = self._block

        def phi(first: Value, later: Value) -> str:
            return f"phi {first.type} [{first.name}, %{before}], [{later.name}, %{last}]"

        steps = zip((counter, *current), (like(0, trips), *carried), (advanced, *following), strict=True)
        self._lines[start:start] = [f"{value.name} = {phi(first, later)}" for value, first, later in steps]
        self.label(after)
        if not count.terms:
            return following
        return [
            self.effect(phi(first, later), first.element, first.lanes)
            for first, later in zip(carried, following, strict=True)
        ]

    def repeat(self, body: Callable[[], Value]) -> None:
        """Runs `body` until the condition that it gives is false."""
        head, after = self.fresh("repeat"), self.fresh("after")
        self.statement(f"br label %{head}")
        self.label(head)
        self.statement(f"br {body()}, label %{head}, label %{after}")
        self.label(after)
