"""An affine op has an operand for each variable of its map."""

from qfuse import ir


def verify_application(op: ir.Operation) -> None:
    map = op.attributes["map"]
    if not isinstance(map, ir.AffineMap) or map.dimension_count + map.symbol_count != len(op.operands):
        raise op.error("operand count and affine map dimension and symbol count must match")
    if not map.results or (op.name == "affine.apply" and len(map.results) > 1):
        raise op.error("mapping must produce one value" if map.results else "affine map expect at least one result")
