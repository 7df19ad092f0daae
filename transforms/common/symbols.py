"""Finds references to symbols, and erases the private symbols that nothing refers to."""

from collections.abc import Iterable, Iterator

from qfuse import ir

_PRIVATE = ir.StringAttr("private")


def symbol_table(module: ir.Operation) -> dict[str, ir.Operation]:
    named = ((op.attributes.get("sym_name"), op) for op in module.regions[0].block)
    return {name.value: op for name, op in named if isinstance(name, ir.StringAttr)}


def _references(attributes: Iterable[ir.Attribute]) -> Iterator[str]:
    for attribute in attributes:
        if isinstance(attribute, ir.SymbolRef):
            yield attribute.name
        elif isinstance(attribute, ir.ArrayAttr):
            yield from _references(attribute.items)
        elif isinstance(attribute, ir.Dictionary):
            yield from _references(value for _, value in attribute.entries)


def modules_in(root: ir.Operation) -> list[ir.Operation]:
    return [op for op in root.walk() if op.has(ir.Trait.SYMBOL_TABLE)]


def erase_dead_symbols(root: ir.Operation) -> None:
    for module in reversed(modules_in(root)):
        _erase_unreached(module)


def _erase_unreached(module: ir.Operation) -> None:
    symbols = symbol_table(module)
    unreached = {name: op for name, op in symbols.items() if op.attributes.get("sym_visibility") == _PRIVATE}
    private = set(unreached.values())
    pending = [op for op in module.regions[0].block if op not in private]
    pending += [unreached.pop(name) for name in _references(module.attributes.values()) if name in unreached]
    while pending and unreached:
        for op in pending.pop().walk():
            pending += [unreached.pop(name) for name in _references(op.attributes.values()) if name in unreached]
    for op in unreached.values():
        op.erase()
