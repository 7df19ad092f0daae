"""The names that TensorFlow's converters leave on a function and on its arguments and results."""

from collections.abc import Sequence

from qfuse import ir
from qfuse.dialects.func import interface
from qfuse.dialects.func import ops_gen as func


def _strings(attribute: ir.Attribute | None) -> list[str]:
    items = attribute.items if isinstance(attribute, ir.ArrayAttr) else [attribute]
    return [item.value for item in items if isinstance(item, ir.StringAttr)]


def exported_names(function: func.FuncOp) -> list[str]:
    return _strings(function.attributes.get("tf_saved_model.exported_names"))


def port_names(function: func.FuncOp, side: str, attrs: Sequence[ir.Dictionary]) -> list[str] | None:
    """For the side "inputs" or "outputs": a signature's names, or else the graph's, if each is present and distinct."""
    entry = function.attributes.get("tf.entry_function")
    for names in (
        [name for each in attrs for name in _strings(each.get(interface.NAME))],
        [".".join(_strings(each.get("tf_saved_model.index_path"))) for each in attrs],
        "".join(_strings(entry.get(side) if isinstance(entry, ir.Dictionary) else None)).split(","),
    ):
        if all(names) and len(set(names)) == len(names) == len(attrs):
            return names
    return None
