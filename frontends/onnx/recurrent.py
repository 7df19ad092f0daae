"""ONNX's recurrent layers. The inputs of all steps are multiplied at once, so the loop multiplies only the state."""

from collections.abc import Callable, Sequence
from typing import Literal, TypedDict, Unpack

from qfuse import ir
from qfuse.dialects.arrays import control, movement, products
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.picked import Picked
from qfuse.frontends.onnx import arithmetic, quantized
from qfuse.frontends.onnx.indexing import counting
from qfuse.frontends.traced import Operators

OPERATORS = Operators()
Function = Callable[[Tensor], Tensor]
# From a step's share of the gates, and the state, to the next state.
Cell = Callable[..., Sequence[Tensor]]
_ACTIVATIONS = {
    name.lower(): arithmetic.OPERATORS[name]
    for name in ["Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "Elu", "Softplus"]
}


class Attributes(TypedDict, total=False):
    activation_alpha: Sequence[float]
    activation_beta: Sequence[float]
    activations: Sequence[str]
    clip: float
    direction: Literal["forward", "reverse", "bidirectional"]
    hidden_size: int
    layout: Literal[0, 1]


def _part(x: Tensor, index: int) -> Tensor:
    return movement.pick_along(x, 0, Picked(index, 1)).reshape(x.shape[1:])


def _activations(x: Tensor, attributes: Attributes, defaults: Sequence[str]) -> list[Function]:
    """Each takes the next alpha and beta, if it has such a parameter."""
    rest = {"alpha": iter(attributes.get("activation_alpha", ())), "beta": iter(attributes.get("activation_beta", ()))}

    def activation(name: str) -> Function:
        if not (function := _ACTIVATIONS.get(name.lower())):
            raise x.error(f"unsupported activation {name!r}")
        parameters = {key: next(rest[key], default) for key, default in (function.__kwdefaults__ or {}).items()}
        return lambda x: function(x, **parameters)

    names = attributes.get("activations", defaults)[: len(defaults)]
    return list(map(activation, x.counted(names, len(defaults), "activations")))


class _Layer:
    """Its tensors have the steps first, and then the batch."""

    def __init__(self, x: Tensor, size: int, weights: Sequence[Tensor | None], attributes: Attributes) -> None:
        self._attributes, self.size = attributes, size
        direction = attributes.get("direction", "forward")
        self.backward = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
        self.x = self._swapped(x.of_rank(3, 3))
        if attributes.get("hidden_size", size) != size or any(
            w and w.shape[:1] != (len(self.backward),) for w in weights
        ):
            raise x.error("its weights do not fit its direction or its hidden_size")

    def _swapped(self, x: Tensor) -> Tensor:
        return movement.move_axis(x, 0, 1) if self._attributes.get("layout") else x

    def clipped(self, x: Tensor) -> Tensor:
        return x.clip(-self._attributes["clip"], self._attributes["clip"]) if "clip" in self._attributes else x

    def activations(self, side: int, *defaults: str) -> list[Function]:
        return _activations(self.x, self._attributes, defaults * len(self.backward))[side * len(defaults) :]

    def biases(self, b: Tensor | None, side: int, gates: int) -> list[Tensor]:
        """Those of the input, and those of the state."""
        both = _part(b, side) if b else self.x.like(0).broadcast_to([2 * gates * self.size])
        return movement.split(both, [gates * self.size] * 2, 0)

    def run(
        self, initial: Sequence[Tensor | None], lengths: Tensor | None, of_side: Callable[[int], tuple[Tensor, Cell]]
    ) -> Sequence[Tensor]:
        """`of_side` gives, for a direction, the inputs' share of the gates and the cell."""
        steps, batch, _ = self.x.shape
        shape = [len(self.backward), batch, self.size]
        states = [(self._swapped(each) if each else self.x.like(0)).broadcast_to(shape) for each in initial]
        ends = lengths and lengths.to(ir.I64).reshape([batch, 1])
        is_live = [counting(self.x, [steps, batch, 1], 0).compare("LT", ends)] if ends else []
        sides = []
        for side, backward in enumerate(self.backward):
            gates, cell = of_side(side)

            def step(*values: Tensor, cell: Cell = cell) -> Sequence[Tensor]:
                old, (row, *live) = values[: len(states)], values[len(states) :]
                new = cell(row, *old)
                return (*map(live[0].select, new, old), live[0].select(new[0], 0)) if live else (*new, new[0])

            *last, y = control.scan([gates, *is_live], [_part(each, side) for each in states], step, backward)
            last = [ends.compare("GT", 0).select(each, 0) for each in last] if ends else last
            sides.append([movement.unsqueeze(each, [-3]) for each in (y, *last)])
        y, *last = (movement.concatenate(parts, -3) for parts in zip(*sides, strict=True))
        return movement.move_axis(y, 2, 0) if self._attributes.get("layout") else y, *map(self._swapped, last)


def _by(weights: Tensor) -> Function:
    transposed = weights.transpose([1, 0])
    return lambda x: products.matmul(x, transposed)


@OPERATORS.of("RNN")
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    **attributes: Unpack[Attributes],
) -> Sequence[Tensor]:
    layer = _Layer(x, r.of_rank(3, 3).shape[2], [w, r, b], attributes)

    def of_side(side: int) -> tuple[Tensor, Cell]:
        f, by_r, (first, second) = layer.activations(side, "Tanh")[0], _by(_part(r, side)), layer.biases(b, side, 1)
        return _by(_part(w, side))(layer.x) + (first + second), lambda row, h: [f(layer.clipped(row + by_r(h)))]

    return layer.run([initial_h], lengths, of_side)


@OPERATORS.of("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Unpack[Attributes],
) -> Sequence[Tensor]:
    layer = _Layer(x, size := r.of_rank(3, 3).shape[2], [w, r, b], attributes)

    def of_side(side: int) -> tuple[Tensor, Cell]:
        (f, g, *_), (input_bias, state_bias) = layer.activations(side, "Sigmoid", "Tanh"), layer.biases(b, side, 3)
        by_gates, by_candidate = map(_by, movement.split(_part(r, side), [2 * size, size], 0))
        gate_bias, candidate_bias = movement.split(state_bias, [2 * size, size], 0)

        def cell(row: Tensor, h: Tensor) -> Sequence[Tensor]:
            gates, candidate = movement.split(row, [2 * size, size], 1)
            update, reset = movement.split_evenly(f(layer.clipped(by_gates(h) + gate_bias + gates)), 2, 1)
            if linear_before_reset:
                candidate += reset * (by_candidate(h) + candidate_bias)
            else:
                candidate += by_candidate(reset * h) + candidate_bias
            return [(-update + 1) * g(layer.clipped(candidate)) + update * h]

        return _by(_part(w, side))(layer.x) + input_bias, cell

    return layer.run([initial_h], lengths, of_side)


def _lstm_side(
    layer: _Layer, side: int, by_w: Function, by_r: Function, b: Tensor | None, p: Tensor | None, input_forget: int
) -> tuple[Tensor, Cell]:
    (f, g, squash, *_), (first, second) = layer.activations(side, "Sigmoid", "Tanh", "Tanh"), layer.biases(b, side, 4)
    peepholes = movement.split_evenly(_part(p, side), 3, 0) if p else None

    def cell(row: Tensor, h: Tensor, c: Tensor) -> Sequence[Tensor]:
        *gates, candidate = movement.split(by_r(h) + row, [layer.size] * 4, 1)

        def gate(index: int, c: Tensor) -> Tensor:
            return f(layer.clipped(gates[index] + peepholes[index] * c if peepholes else gates[index]))

        admit = gate(0, c)
        c = (-admit + 1 if input_forget else gate(2, c)) * c + admit * g(layer.clipped(candidate))
        return gate(1, c) * squash(c), c

    return by_w(layer.x) + (first + second), cell


@OPERATORS.of("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    p: Tensor | None = None,
    *,
    input_forget: int = 0,
    **attributes: Unpack[Attributes],
) -> Sequence[Tensor]:
    layer = _Layer(x, r.of_rank(3, 3).shape[2], [w, r, b, p], attributes)

    def of_side(side: int) -> tuple[Tensor, Cell]:
        return _lstm_side(layer, side, _by(_part(w, side)), _by(_part(r, side)), b, p, input_forget)

    return layer.run([initial_h, initial_c], lengths, of_side)


@OPERATORS.of("com.microsoft.DynamicQuantizeLSTM")
def quantized_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    lengths: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    p: Tensor | None,
    w_scale: Tensor,
    w_zero: Tensor,
    r_scale: Tensor,
    r_zero: Tensor,
    *,
    input_forget: int = 0,
    **attributes: Unpack[Attributes],
) -> Sequence[Tensor]:
    """The inputs of all steps are quantized together, and the state at each step."""
    layer = _Layer(x, r.of_rank(3, 3).shape[1], [w, r, b, p, w_scale, w_zero, r_scale, r_zero], attributes)

    def of_side(side: int) -> tuple[Tensor, Cell]:
        def by(*weights: Tensor) -> Function:
            parts = [_part(each, side) for each in weights]
            return lambda x: quantized.matmul_dynamically(x, *parts)

        return _lstm_side(layer, side, by(w, w_scale, w_zero), by(r, r_scale, r_zero), b, p, input_forget)

    return layer.run([initial_h, initial_c], lengths, of_side)
