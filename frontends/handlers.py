"""Calls the function that builds a node, once the node's inputs and attributes are known to fit its signature.

Inputs go by position, with None for one that is left out, and attributes by keyword. A parameter takes what its
annotation says. Without one it takes the type of its default, or else a tensor. `**attributes: Unpack[T]` stands for
the keys of the TypedDict T.
"""

import functools
import inspect
import itertools
import types
import typing
from collections.abc import Iterable, Mapping, Sequence
from inspect import Parameter
from typing import Any, Literal, NamedTuple

from qfuse import ir
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.frontends.traced import Handler


class Slot(NamedTuple):
    kind: Any
    is_required: bool


class Interface(NamedTuple):
    # Older operator sets have as attributes what newer ones have as inputs, so a name may be in both.
    inputs: dict[str, Slot]
    attributes: dict[str, Slot]
    # The kind of any number of further inputs.
    rest: Any = None


@functools.cache
def interface_of(handler: Handler) -> Interface:
    inputs, attributes, rest = dict[str, Slot](), dict[str, Slot](), None
    for name, parameter in inspect.signature(handler).parameters.items():
        kind, is_required = parameter.annotation, parameter.default is Parameter.empty
        if kind is Parameter.empty:
            kind = Tensor if is_required else type(parameter.default)
        if parameter.kind is Parameter.VAR_POSITIONAL:
            rest = kind
        elif parameter.kind is Parameter.VAR_KEYWORD:
            (keys,) = typing.get_args(kind)
            kinds = typing.get_type_hints(keys)
            attributes |= {key: Slot(own, key in keys.__required_keys__) for key, own in kinds.items()}
        else:
            if parameter.kind is not Parameter.KEYWORD_ONLY:
                inputs[name] = Slot(kind, is_required)
            if parameter.kind is Parameter.KEYWORD_ONLY or kind not in (Tensor, Tensor | None):
                attributes[name] = Slot(kind, is_required)
    return Interface(inputs, attributes, rest)


def with_parameters(handler: Handler, parameters: Iterable[Parameter]) -> Handler:
    """For a handler that stands for several operators, and so cannot spell out its signature."""
    vars(handler)["__signature__"] = inspect.Signature(list(parameters))
    return handler


def _is_of(kind: Any, value: object) -> bool:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Literal:
        return value in arguments
    if origin in (types.UnionType, typing.Union):
        return any(_is_of(each, value) for each in arguments)
    if origin in (list, Sequence):
        return isinstance(value, list) and all(_is_of(arguments[0], each) for each in value)
    return isinstance(value, kind)


def call(
    handler: Handler, inputs: Sequence[Tensor | None], attributes: Mapping[str, object], location: ir.Location
) -> Sequence[Tensor]:
    """The node's outputs."""
    interface = interface_of(handler)
    if unknown := sorted(attributes.keys() - interface.attributes.keys()):
        raise ir.Error(f"unsupported attributes: {', '.join(unknown)}", location)
    for name, value in attributes.items():
        if not _is_of(kind := interface.attributes[name].kind, value):
            if typing.get_origin(kind) is Literal:
                choices = ", ".join(map(repr, typing.get_args(kind)))
                raise ir.Error(f"unsupported {name} {value!r}; it may be one of {choices}", location)
            raise ir.Error(f"its attribute {name!r} is of the wrong kind", location)
    by_position = [name for name in interface.inputs if name not in attributes]
    further = inputs[len(by_position) :]
    if bool(further) != bool(interface.rest) or list(interface.inputs)[: len(inputs)] != by_position[: len(inputs)]:
        raise ir.Error(f"it cannot have {len(inputs)} inputs", location)
    for position, input in enumerate(further, len(by_position)):
        if not _is_of(interface.rest, input):
            raise ir.Error(f"its input {position} is missing", location)
    given = dict(zip(by_position, inputs, strict=False)) | dict(attributes)
    for name, slot in (interface.attributes | interface.inputs).items():
        if given.get(name) is not None:
            continue
        if slot.is_required and not _is_of(slot.kind, None):
            raise ir.Error(f"its {'input' if name in interface.inputs else 'attribute'} {name!r} is missing", location)
        if slot.is_required:
            given[name] = None
        else:
            given.pop(name, None)
    leading = [given.pop(name) for name in itertools.takewhile(given.__contains__, interface.inputs)]
    built = handler(*leading, *further, **given)
    return [built] if isinstance(built, Tensor) else built
