"""Which blocks of a region lie on every path to which others."""

from qfuse.ir.core import Block, Region


def dominator_tree(region: Region) -> dict[Block, list[Block]]:
    """For each block that can be reached from the entry, the blocks whose nearest dominator it is."""
    if len(region.blocks) < 2:
        return {block: [] for block in region.blocks}
    order = _post_order(region)
    rank = {block: index for index, block in enumerate(order)}
    nearest = {region.block: region.block}

    def common(left: Block, right: Block) -> Block:
        while left is not right:
            left, right = (nearest[left], right) if rank[left] < rank[right] else (left, nearest[right])
        return left

    edges = [(block, successor) for block in reversed(order) for successor in _successors(block)]
    changed = True
    while changed:
        changed = False
        for block, successor in edges:
            dominator = common(block, nearest.get(successor, block))
            changed |= nearest.get(successor) is not dominator
            nearest[successor] = dominator
    children: dict[Block, list[Block]] = {block: [] for block in order}
    for block in region.blocks[1:]:
        if block in nearest:
            children[nearest[block]].append(block)
    return children


def _successors(block: Block) -> list[Block]:
    return [each for each in block.last.successors if each.parent is block.parent] if block.last else []


def _post_order(region: Region) -> list[Block]:
    order, seen, path = [], {region.block}, [(region.block, iter(_successors(region.block)))]
    while path:
        block = next((each for each in path[-1][1] if each not in seen), None)
        if block:
            seen.add(block)
            path.append((block, iter(_successors(block))))
        else:
            order.append(path.pop()[0])
    return order
