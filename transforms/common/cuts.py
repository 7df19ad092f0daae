"""The minimum cut of a graph: the cheapest way to divide its nodes in two. This is the Edmonds-Karp algorithm."""

from collections import defaultdict
from collections.abc import Hashable


class Cut:
    """`True` and `False` are nodes that stand for the two sides."""

    def __init__(self) -> None:
        self._room: dict[Hashable, dict[Hashable, int]] = defaultdict(lambda: defaultdict(int))

    def tie(self, first: Hashable, second: Hashable, cost: int) -> None:
        """It costs this much to have the two on different sides."""
        if first != second and cost:
            self._room[first][second] += cost
            self._room[second][first] += cost

    def true_side(self) -> set[Hashable]:
        """The nodes on the side of `True`. Of equally cheap cuts, it is the one that puts most there.

        A node that no chain of ties joins to `True` is left out.
        """
        while True in (before := self._reach()):
            path: list[Hashable] = [True]
            while path[-1] is not False:
                path.append(before[path[-1]])
            steps = list(zip(path[1:], path, strict=False))
            flow = min(self._room[start][end] for start, end in steps)
            for start, end in steps:
                self._room[start][end] -= flow
                self._room[end][start] += flow
        joined: list[Hashable] = [True]
        for node in joined:
            fresh = [other for other in self._room[node] if other not in before]
            before |= dict.fromkeys(fresh, node)
            joined += fresh
        return set(joined)

    def _reach(self) -> dict[Hashable, Hashable]:
        """For each node that more can flow to from `False`, the one before it. It stops at `True`."""
        before: dict[Hashable, Hashable] = {False: False}
        queue = list(before)
        for node in queue:
            for other, room in self._room[node].items():
                if room and other not in before:
                    before[other] = node
                    queue.append(other)
            if True in before:
                break
        return before
