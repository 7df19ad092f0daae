"""Shows errors with their line and a caret, and compares them with a file's `expected-error` comments."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from qfuse import ir

_EXPECTATION = re.compile(
    r"expected-(error|note|remark|warning)(-re)? *(?:@([-+][0-9]{1,9}|above|below))? *\{\{(.*)\}\}"
)
# A line of weights can be megabytes long. This many characters are shown on each side of the caret.
_CONTEXT = 200


class Diagnostic(NamedTuple):
    severity: str
    message: str
    location: ir.Location

    def render(self, lines: Sequence[str]) -> str:
        text = ": ".join(filter(None, (str(self.location), self.severity, self.message))) + "\n"
        if not 0 < self.location.line <= len(lines):
            return text
        line, column = lines[self.location.line - 1].rstrip("\r"), self.location.column - 1
        before = line[max(0, column - _CONTEXT) : column]
        indent = re.sub(r"[^\t]", " ", before)
        return f"{text}{before}{line[column : column + _CONTEXT]}\n{indent}^\n"


def diagnostics_of(error: ir.Error) -> list[Diagnostic]:
    found = []
    for each in (error, *error.others):
        found += [Diagnostic("error", each.message, each.location), *(Diagnostic("note", *note) for note in each.notes)]
    return found


class _Expectation(NamedTuple):
    severity: str
    text: str
    is_regex: bool
    line: int
    location: ir.Location

    def matches(self, diagnostic: Diagnostic) -> bool:
        if (diagnostic.severity, diagnostic.location.line) != (self.severity, self.line):
            return False
        if not self.is_regex:
            return self.text in diagnostic.message
        parts = re.split(r"\{\{(.*?)\}\}", self.text)
        pattern = "".join(f"(?:{part})" if index % 2 else re.escape(part) for index, part in enumerate(parts))
        try:
            return bool(re.search(pattern, diagnostic.message))
        except re.error as error:
            raise ir.Error(f"invalid regular expression: {error}", self.location) from None


def _expectations(text: str, file: str, first_line: int) -> Iterator[_Expectation]:
    matches = [_EXPECTATION.search(line) for line in text.split("\n")]
    for index, found in enumerate(matches):
        if not found:
            continue
        target = index
        if step := {"above": -1, "below": 1}.get(found[3]):
            while 0 <= target < len(matches) and matches[target]:
                target += step
        else:
            target += int(found[3] or 0)
        location = ir.Location(file, first_line + index, found.start() + 1)
        yield _Expectation(found[1], found[4], bool(found[2]), first_line + target, location)


def mismatches(produced: Sequence[Diagnostic], text: str, file: str, first_line: int) -> list[Diagnostic]:
    """An error for each diagnostic that `text` does not expect, and each that it expects in vain."""
    expected = list(_expectations(text, file, first_line))
    unexpected = [
        Diagnostic("error", f"unexpected error: {diagnostic.message}", diagnostic.location)
        for diagnostic in produced
        if diagnostic.severity == "error" and not any(each.matches(diagnostic) for each in expected)
    ]
    return unexpected + [
        Diagnostic("error", f'expected {each.severity} "{each.text}" was not produced', each.location)
        for each in expected
        if not any(map(each.matches, produced))
    ]
