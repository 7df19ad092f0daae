"""A report in, one HTML page out. It has no script and loads nothing, and all that the model names is text."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from qfuse.api.reports.inspection import Kernel, Report
from qfuse.api.reports.snapshots import Snapshot

_STYLE = """
:root { color-scheme: light dark; font: 14px/1.45 system-ui, sans-serif }
body { max-width: 90em; margin: 2em auto; padding: 0 1.5em }
h1, td, li { overflow-wrap: anywhere }
table { border-collapse: collapse }
th, td { padding: .25em .7em; border-bottom: 1px solid #8884; text-align: left; vertical-align: top }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
.short { white-space: pre }
.note { opacity: .7 }
svg { width: 100%; max-height: 45vh }
svg text { fill: currentColor; font-size: 12px }
rect { stroke: Canvas; stroke-width: .5; fill: #3b82c4 }
rect.state { fill: #d9822b }
rect.frame { fill: #8882 }
line { stroke: #888 }
summary, label { cursor: pointer }
#kernels { display: grid; grid-template-columns: repeat(6, auto) minmax(20em, 1fr); max-height: 36em; overflow: auto }
#kernels tr { display: grid; grid-column: 1 / -1; grid-template-columns: subgrid }
#kernels thead, #kernels tbody { display: contents }
#kernels thead tr { position: sticky; top: 0; order: -1; z-index: 1; background: Canvas }
#kernels summary { overflow: hidden; white-space: nowrap; text-overflow: ellipsis }
.time { min-width: 8em; background: linear-gradient(to right, #3b82c466 var(--bar), transparent 0) }
pre { max-height: 40em; overflow: auto; padding: .7em; background: #8881; font-size: 12px }
"""
_WIDTH, _HEIGHT, _TIMES_HEIGHT, _MARGIN, _MOST_TICKS = 1100, 200, 40, 100, 25
# The table's columns, and what each sorts a numbered kernel by. The costliest and the least efficient come first.
_ORDERS: dict[str, Callable[[int, Kernel], Any]] = {
    "#": lambda number, _: number,
    "µs": lambda _, kernel: -(kernel.seconds or 0),
    "MACs": lambda _, kernel: -kernel.macs,
    "Of peak": lambda _, kernel: (not kernel.share_of_peak, kernel.share_of_peak or 0),
    "Plan": lambda _, kernel: kernel.plan,
    "Shapes": lambda _, kernel: kernel.output,
    "Layers": lambda _, kernel: kernel.layers,
}
# Sorting needs no script: each row knows its place in every order, and a column's radio button picks one.
_STYLE += "".join(
    f"#kernels:has(#by{column}:checked) tbody tr {{ order: var(--by{column}) }}\n" for column in range(len(_ORDERS))
)


def render(report: Report, snapshots: Sequence[Snapshot]) -> str:
    page = Element("html", lang="en")
    head, body = _add(page, "head"), _add(page, "body")
    _add(head, "meta", charset="utf-8")
    _add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    _add(head, "title", f"qfuse: {report.model}")
    _add(head, "style", _STYLE)
    _add(body, "h1", report.model)
    if report.missing:
        _add(body, "h2", "Why it does not compile")
        listing = _add(body, "ul")
        for each in report.missing:
            _add(listing, "li", each)
    if report.buffers:
        _arena(body, report)
    if report.kernels:
        _kernels(body, report)
    _summary(body, report)
    if snapshots:
        _add(body, "h2", "The IR after each pass")
    for snapshot in snapshots:
        if snapshot.text:
            details = _add(body, "details")
            _add(_add(details, "summary"), "code", snapshot.name)
            _add(details, "pre", snapshot.text)
        else:
            _add(_add(body, "div", kind="note"), "code", f"{snapshot.name} changed nothing")
    return "<!DOCTYPE html>\n" + tostring(page, encoding="unicode", method="html")


def _add(parent: Element, tag: str, text: str = "", kind: str = "", **attributes: object) -> Element:
    element = SubElement(parent, tag, {name.replace("_", "-"): str(value) for name, value in attributes.items()})
    element.text = text
    if kind:
        element.set("class", kind)
    return element


def _summary(body: Element, report: Report) -> None:
    _add(body, "h2", "The model")
    table = _add(body, "table")
    for name, value in report.facts():
        row = _add(table, "tr")
        _add(row, "th", name.capitalize())
        _add(row, "td", value)


def _short_names(kernels: Sequence[Kernel]) -> list[str]:
    """For each kernel, its layers' kinds and the first one's name, without the scopes that most kernels are in.

    So "tfl.add operator 7 ('net/block/Relu;net/block/add')" may be "add: block/Relu".
    """
    quoted = (re.search(r"'([^';]+)", each.layers[0]) for each in kernels)
    paths = [name[1].strip("/").split("/") if name else [] for name in quoted]
    counts = Counter(scope for path in paths for scope in {*path[:-1]})
    return [
        " + ".join(layer.partition(" ")[0].removeprefix("tfl.") for layer in each.layers)
        + f": {'/'.join([*(scope for scope in path[:-1] if 2 * counts[scope] <= len(paths)), path[-1]])}"
        if path
        else " + ".join(each.layers)
        for each, path in zip(kernels, paths, strict=True)
    ]


def _kernels(body: Element, report: Report) -> None:
    times, names = [each.seconds or 0 for each in report.kernels], _short_names(report.kernels)
    _add(body, "h2", f"Kernels: {sum(times) * 1e6:,.1f} µs in all")
    _add(body, "p", "On one thread and random inputs. Click a heading to sort, or a layer for its full name.", "note")
    table = _add(body, "table", id="kernels")
    header, rows = _add(_add(table, "thead"), "tr"), _add(table, "tbody")
    orders = {}
    for column, (title, key) in enumerate(_ORDERS.items()):
        label = _add(_add(header, "th", kind="number" if column < 4 else "short"), "label", title)
        _add(label, "input", type="radio", name="order", id=f"by{column}", **{"checked": ""} if title == "µs" else {})
        ranked = sorted((key(number, each), number) for number, each in enumerate(report.kernels))
        orders[title] = {number: place for place, (_, number) in enumerate(ranked)}
    for number in orders["µs"]:
        each, places = report.kernels[number], (order[number] for order in orders.values())
        row = _add(rows, "tr", style="".join(f"--by{column}: {place}; " for column, place in enumerate(places)))
        _add(row, "td", str(number), "number")
        bar = f"--bar: {times[number] / (max(times) or 1):.1%}"
        _add(row, "td", f"{times[number] * 1e6:,.2f}", "number time", style=bar)
        _add(row, "td", f"{each.macs:,}" if each.macs else "", "number")
        _add(row, "td", f"{each.share_of_peak:.0%}" if each.share_of_peak else "", "number")
        _add(row, "td", each.plan + ", in float" * bool(each.why_float), "short")
        _add(row, "td", f"{''.join(each.inputs[:1])}{', …' * (len(each.inputs) > 1)} → {each.output}", "short")
        _layers(_add(_add(row, "td"), "details"), names[number], each, report)


def _layers(details: Element, name: str, kernel: Kernel, report: Report) -> None:
    _add(details, "summary", name)
    for layer in kernel.layers:
        _add(details, "div", layer)
        if layer in report.rounding:
            _add(details, "div", report.rounding[layer], "note")
    notes = {"Reads": ", ".join(kernel.inputs), "In float": kernel.why_float, "General loop nest": kernel.why_general}
    for title, note in notes.items():
        if note:
            _add(details, "div", f"{title}: {note}.", "note")


def _arena(body: Element, report: Report) -> None:
    _add(body, "h2", f"The arena: {report.arena_bytes:,} bytes")
    legend = "Kernels run from left to right, and the grey bars are their times. Each box is a buffer: point at it."
    _add(body, "p", f"{legend} State is orange. Of buffers that each thread has, only the first is drawn.", "note")
    view = f"{-_MARGIN} -10 {_WIDTH + _MARGIN} {_HEIGHT + _TIMES_HEIGHT + 35}"
    picture = _add(body, "svg", viewBox=view, role="img")
    _add(picture, "rect", kind="frame", width=_WIDTH, height=_HEIGHT)
    size, count = report.arena_bytes or 1, len(report.kernels)
    across, up = _WIDTH / count, _HEIGHT / size
    for each in report.buffers:
        place = {"x": each.first * across, "y": _HEIGHT - (each.offset + each.bytes) * up}
        extent = {"width": (each.last + 1 - each.first) * across, "height": max(each.bytes * up, 1)}
        box = _add(picture, "rect", "", "state" * each.is_state, **place, **extent)
        _add(box, "title", f"{each.type}: {each.bytes:,} bytes at {each.offset:,}, kernels {each.first} to {each.last}")
    for offset in (0, size // 2, size):
        _add(picture, "text", f"{offset:,} B", x=-6, y=_HEIGHT - offset * up + 4, text_anchor="end")
    longest, top = max(each.seconds or 0 for each in report.kernels) or 1, _HEIGHT + 24
    for number, (kernel, name) in enumerate(zip(report.kernels, _short_names(report.kernels), strict=True)):
        x, bottom = (number + 0.5) * across, top + _TIMES_HEIGHT * (kernel.seconds or 0) / longest
        bar = _add(picture, "line", x1=x, x2=x, y1=top, y2=bottom, stroke_width=0.8 * across)
        _add(bar, "title", f"#{number}: {name}")
    for number in range(0, count, -(-count // _MOST_TICKS)):
        _add(picture, "text", str(number), x=(number + 0.5) * across, y=_HEIGHT + 18, text_anchor="middle")
