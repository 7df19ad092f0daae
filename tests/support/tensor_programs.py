"""Random programs of pads, slices, insertions, reshapes, loops and conditionals, in which buffers tempt reuse."""

import itertools

import numpy as np

SHAPES = [(4, 4), (2, 4), (2, 2), (4, 6), (6, 6), (2, 8)]


def spell(shape):
    return f"tensor<{''.join(f'{size}x' for size in shape)}i32>"


class Program:
    def __init__(self, seed):
        self.rng, self.numbers = np.random.default_rng(seed), itertools.count()
        self.lines = [f"%c{number} = arith.constant {number} : index" for number in range(4)]
        # The values in scope, newest last.
        self.values = [(f"%a{index}", shape) for index, shape in enumerate(SHAPES[:3])]
        self.inputs = [self.rng.integers(-99, 99, shape).astype(np.int32) for _, shape in self.values]
        self.inputs.append(np.array(seed % 2 == 0))
        arguments = ", ".join(f"{name}: {spell(shape)}" for name, shape in self.values)
        self.steps(self.rng.integers(4, 12), 2)
        returned = [self.values[-1], *(self.choose(self.values) for _ in range(self.rng.integers(3)))]
        self.end("return", returned)
        body = "\n".join(self.lines)
        self.text = f"func.func @main({arguments}, %flag: i1) -> ({self.types(returned)}) {{\n{body}\n}}"

    def choose(self, choices):
        return choices[self.rng.integers(len(choices))]

    def pick(self):
        """Mostly the newest value, as chains of single uses are what is computed in place."""
        return self.values[-1] if self.rng.random() < 0.6 else self.choose(self.values)

    def name(self):
        return f"%v{next(self.numbers)}"

    def types(self, values):
        return ", ".join(spell(shape) for _, shape in values)

    def end(self, op, values):
        self.lines.append(f"{op} {', '.join(name for name, _ in values)} : {self.types(values)}")

    def emit(self, text, shape):
        self.lines.append(f"{(name := self.name())} = {text}")
        return name, shape

    def steps(self, count, depth):
        plain = [self.compute, self.compute, self.pad, self.pad, self.cut, self.insert, self.insert, self.join]
        plain += [self.reshape, self.poke]
        for _ in range(count):
            if depth and self.rng.random() < 0.2:
                self.values += self.choose([self.for_loop, self.while_loop, self.branch])(depth - 1)
            else:
                self.values.append(self.choose(plain)(self.pick()))

    def compute(self, value):
        (name, shape), type = value, spell(value[1])
        empty, _ = self.emit(f"tensor.empty() : {type}", shape)
        maps = "affine_map<(i, j) -> (i, j)>"
        return self.emit(
            f"""linalg.generic {{indexing_maps = [{maps}, {maps}], iterator_types = ["parallel", "parallel"]}}
              ins({name} : {type}) outs({empty} : {type}) {{
            ^bb0(%x: i32, %old: i32):
              %k = arith.constant {self.rng.integers(1, 999)} : i32
              %y = arith.addi %x, %k : i32
              linalg.yield %y : i32
            }} -> {type}""",
            shape,
        )

    def pad(self, value, extra=None):
        extra = self.rng.integers(0, 3, 2) if extra is None else extra
        low, shape = self.rng.integers(0, extra + 1), tuple((value[1] + extra).tolist())
        return self.emit(
            f"""tensor.pad {value[0]} low{low.tolist()} high{(extra - low).tolist()} {{
            ^bb0(%i: index, %j: index):
              %k = arith.constant {self.rng.integers(1, 999)} : i32
              tensor.yield %k : i32
            }} : {spell(value[1])} to {spell(shape)}""",
            shape,
        )

    def box(self, whole, part):
        strides = [self.choose([1, 2]) if 2 * size <= room else 1 for room, size in zip(whole, part, strict=True)]
        offsets = self.rng.integers(0, np.array(whole) - (np.array(part) - 1) * strides)
        return f"{offsets.tolist()} {list(part)} {strides}"

    def part_of(self, shape):
        return tuple(self.rng.integers(1, np.array(shape) + 1).tolist())

    def cut(self, value, shape=None):
        shape = shape or self.part_of(value[1])
        box = self.box(value[1], shape)
        return self.emit(f"tensor.extract_slice {value[0]}{box} : {spell(value[1])} to {spell(shape)}", shape)

    def fit(self, value, shape):
        if (extra := np.maximum(np.subtract(shape, value[1]), 0)).any():
            value = self.pad(value, extra)
        return value if value[1] == shape else self.cut(value, shape)

    def place(self, part, whole, box):
        text = f"tensor.insert_slice {part[0]} into {whole[0]}{box} : {spell(part[1])} into {spell(whole[1])}"
        return self.emit(text, whole[1])

    def piece(self, shape):
        part = self.fit(self.choose(self.values), shape)
        return self.compute(part) if self.rng.random() < 0.7 else part

    def insert(self, whole):
        part = self.piece(self.part_of(whole[1]))
        return self.place(part, whole, self.box(whole[1], part[1]))

    def join(self, value):
        """Rows that are computed first and inserted afterwards, in another order."""
        (rows, columns), fresh = value[1], self.rng.random() < 0.5
        count = min(rows, 3)
        heights = [1] * (count - 1) + [rows - count + 1]
        parts = [self.piece((height, columns)) for height in heights]
        whole = self.emit(f"tensor.empty() : {spell(value[1])}", value[1]) if fresh else value
        for row in self.rng.permutation(count):
            whole = self.place(parts[row], whole, f"[{row}, 0] {list(parts[row][1])} [1, 1]")
        return whole

    def reshape(self, value):
        (name, old), size = value, value[1][0] * value[1][1]
        rows = self.choose(
            [rows for rows in range(1, size + 1) if size % rows == 0 and size // 16 <= rows <= 16] or old[:1]
        )
        shape, flat = (rows, size // rows), spell([size])
        name, _ = self.emit(f"tensor.collapse_shape {name} [[0, 1]] : {spell(old)} into {flat}", None)
        return self.emit(
            f"tensor.expand_shape {name} [[0, 1]] output_shape {list(shape)} : {flat} into {spell(shape)}", shape
        )

    def poke(self, value):
        other = self.choose(self.values)
        element, _ = self.emit(f"tensor.extract {other[0]}[%c0, %c0] : {spell(other[1])}", None)
        return self.emit(f"tensor.insert {element} into {value[0]}[%c0, %c0] : {spell(value[1])}", value[1])

    def carried(self):
        first = self.pick()
        inits = [first, self.fit(self.choose(self.values), first[1])][: self.rng.integers(1, 3)]
        return inits, *([(self.name(), shape) for _, shape in inits] for _ in range(2))

    def body(self, arguments, like, depth):
        """What a region yields: new values, its arguments in any order, or values from outside."""
        outside, self.values = self.values, [*self.values, *arguments]
        self.steps(self.rng.integers(0, 4), depth)
        sources = [self.pick(), self.choose(arguments or self.values)]
        yielded = [self.fit(sources[index], like[0][1]) for index in self.rng.permutation(len(like))]
        self.values = outside
        return yielded

    def assignments(self, arguments, inits):
        return ", ".join(f"{argument} = {init}" for (argument, _), (init, _) in zip(arguments, inits, strict=True))

    def for_loop(self, depth):
        inits, arguments, results = self.carried()
        self.lines.append(
            f"{', '.join(name for name, _ in results)} = scf.for {self.name()} = %c0 to %c{self.choose([0, 2, 3])} "
            f"step %c1 iter_args({self.assignments(arguments, inits)}) -> ({self.types(inits)}) {{"
        )
        self.end("scf.yield", self.body(arguments, inits, depth))
        self.lines.append("}")
        return results

    def while_loop(self, depth):
        inits, arguments, results = self.carried()
        types, (first, count, passed) = f"index, {self.types(inits)}", (self.name() for _ in range(3))
        self.lines.append(
            f"{self.name()}, {', '.join(name for name, _ in results)} = "
            f"scf.while ({first} = %c0, {self.assignments(arguments, inits)}) : ({types}) -> ({types}) {{"
        )
        more, _ = self.emit(f"arith.cmpi slt, {first}, %c2 : index", None)
        self.lines.append(f"{count} = arith.addi {first}, %c1 : index")
        names = ", ".join(name for name, _ in self.body(arguments, inits, depth))
        arguments = [(self.name(), shape) for _, shape in inits]
        self.lines.append(f"scf.condition({more}) {count}, {names} : {types}\n}} do {{")
        self.lines.append(
            f"^bb0({passed}: index, {', '.join(f'{name}: {spell(shape)}' for name, shape in arguments)}):"
        )
        names = ", ".join(name for name, _ in self.body(arguments, inits, depth))
        self.lines.append(f"scf.yield {passed}, {names} : {types}\n}}")
        return results

    def branch(self, depth):
        results = [(self.name(), self.choose(SHAPES))]
        self.lines.append(f"{results[0][0]} = scf.if %flag -> ({self.types(results)}) {{")
        for closing in ("} else {", "}"):
            self.end("scf.yield", self.body([], results, depth))
            self.lines.append(closing)
        return results
