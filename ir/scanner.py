"""Reads the tokens of MLIR text on demand, and locates errors."""

import bisect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from qfuse.ir import limits
from qfuse.ir.attributes import BARE_NAME
from qfuse.ir.diagnostics import Error, Location
from qfuse.ir.unknowns import Unknowns

T = TypeVar("T")

_SPACE = re.compile(r"(?:[ \t\r\n]+|//[^\r\n]*)*+")
_SPACE_STARTS = " \t\r\n/"
_INTEGER = re.compile(r"-?(?:0x[0-9a-fA-F]{1,1000}|[0-9]{1,1000})")
_FREE_SIZE = re.compile(r"""\?\{((?:[^{}'"\n]|'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+")++)\}""")
_STRING = re.compile(r'"((?:[^"\\\n]++|\\.)*+)"')
_ESCAPE = re.compile(rb"\\([0-9a-fA-F]{2}|.)")
_ESCAPED = {b"n": b"\n", b"t": b"\t", b'"': b'"', b"\\": b"\\"}
# For searches. It takes a string that is not closed too, or else each quote in that would start a scan of its own.
ANY_STRING = _STRING.pattern + "?"
_BRACKET = re.compile(ANY_STRING + r"|->|>=|<=|[<>]")


class Scanner:
    """`position` always rests on the first character of a token."""

    def __init__(self, text: str, file: str, first_line: int = 1) -> None:
        self.text, self.file, self._first_line = text, file, first_line
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        self._depth = self.deepest = 0
        self.position, self.unknowns, self.takes_free_sizes = 0, Unknowns(), True
        self.advance(0)

    def advance(self, position: int) -> None:
        if self.text[position : position + 1] in _SPACE_STARTS:
            space = _SPACE.match(self.text, position)
            assert space
            position = space.end()
        self.position = position

    def location(self, position: int | None = None) -> Location:
        position = self.position if position is None else position
        line = bisect.bisect_right(self._line_starts, position) - 1
        return Location(self.file, self._first_line + line, position - self._line_starts[line] + 1)

    def error(self, message: str, position: int | None = None) -> Error:
        return Error(message, self.location(position))

    def check_depth(self, levels: int) -> None:
        """Refuses something that would reach this many levels below the current one, if that is over the limit."""
        depth = self._depth + levels
        if depth > self.deepest:
            if depth > limits.NESTING:
                raise self.error(f"nesting is deeper than {limits.NESTING} levels")
            self.deepest = depth
            limits.allow_recursion(depth)

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.check_depth(1)
        self._depth += 1
        yield
        self._depth -= 1

    @property
    def at_end(self) -> bool:
        return self.position >= len(self.text)

    def at(self, prefix: str | tuple[str, ...]) -> bool:
        return self.text.startswith(prefix, self.position)

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.position)
        if found:
            self.advance(found.end())
        return found

    def require(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        found = self.match(pattern)
        if not found:
            raise self.error(f"expected {what}")
        return found

    def accept(self, token: str) -> bool:
        """Consumes a punctuation mark or a whole keyword, if it is next."""
        if not self.text.startswith(token, self.position):
            return False
        if token[0].isalpha() and self.peek_name() != token:
            return False
        self.advance(self.position + len(token))
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.error(f"expected '{token}'")

    def peek_name(self) -> str:
        found = BARE_NAME.match(self.text, self.position)
        return found[0] if found else ""

    def name(self) -> str:
        """A bare identifier or a string."""
        return self.string() if self.at('"') else self.require(BARE_NAME, "an identifier")[0]

    def integer(self) -> int:
        found = self.require(_INTEGER, "an integer")
        value = int(found[0], 16 if "x" in found[0] else 10)
        if not -(2**63) <= value < 2**63:
            raise self.error("integer value too large", found.start())
        return value

    def size(self) -> int:
        """An integer, or a free size such as `?{2 * batch}`."""
        if not (found := self.match(_FREE_SIZE)):
            return self.integer()
        try:
            if not self.takes_free_sizes:
                raise Error("a model's own sizes are numbers, or `?`")
            return self.unknowns.parse(found[1])
        except Error as error:
            raise self.error(error.message, found.start()) from None

    def string(self) -> str:
        start = self.position
        text = self.require(_STRING, "a string, closed on the same line")[1]
        if "\\" not in text:
            return text

        def unescape(escape: re.Match[bytes]) -> bytes:
            if len(escape[1]) == 1 and escape[1] not in _ESCAPED:
                raise self.error("unknown escape in string literal", start)
            return _ESCAPED.get(escape[1]) or bytes.fromhex(escape[1].decode())

        return _ESCAPE.sub(unescape, text.encode("utf-8", "surrogateescape")).decode("utf-8", "surrogateescape")

    def angled(self) -> str:
        """The text of a balanced `<...>`, brackets included, or nothing if none is next."""
        start, depth = self.position, 0
        if not self.at("<"):
            return ""
        for token in _BRACKET.finditer(self.text, start):
            depth += {"<": 1, ">": -1}.get(token[0], 0)
            if depth == 0:
                self.advance(token.end())
                return self.text[start : token.end()]
        raise self.error("unbalanced '<'")

    def separated(self, item: Callable[[], T]) -> list[T]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def delimited(self, opening: str, item: Callable[[], T], closing: str) -> list[T]:
        self.expect(opening)
        if self.accept(closing):
            return []
        self.check_depth(1)
        self._depth += 1
        items = self.separated(item)
        self._depth -= 1
        self.expect(closing)
        return items
