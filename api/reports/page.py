"""A report in, one HTML page out. It has no script and loads nothing, and all that the model names is text."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

from qfuse.api.reports.inspection import Report
from qfuse.api.reports.stages import Stage
from qfuse.api.signature import TensorSpec

_STYLE = """
:root { color-scheme: light dark; font: 14px/1.45 system-ui, sans-serif }
body { max-width: 90em; margin: 2em auto; padding: 0 1.5em }
h1, td, li { overflow-wrap: anywhere }
table { border-collapse: collapse }
th, td { padding: .25em .7em; border-bottom: 1px solid #8884; text-align: left; vertical-align: top }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
.short { white-space: pre }
.bar { height: .9em; margin-top: .25em; background: #3b82c4 }
.note { opacity: .7 }
svg { width: 100%; max-width: 70em }
svg text { fill: currentColor; font-size: 12px }
rect { stroke: Canvas; stroke-width: .5; fill: #3b82c4 }
rect.state { fill: #d9822b }
rect.frame { fill: #8882 }
summary { cursor: pointer; font-family: monospace }
pre { max-height: 40em; overflow: auto; padding: .7em; background: #8881; font-size: 12px }
"""
_WIDTH, _HEIGHT, _MARGIN, _MOST_TICKS, _BAR_EMS = 900, 300, 100, 25, 8


def describe_quantization(spec: TensorSpec) -> str:
    if spec.scale is None:
        return ""
    if isinstance(spec.scale, tuple):
        return f"{len(spec.scale)} scales from {min(spec.scale):.6g} to {max(spec.scale):.6g}"
    return f"scale {spec.scale:.6g}, zero point {spec.zero_point}"


def render(report: Report, stages: Sequence[Stage]) -> str:
    page = Element("html", lang="en")
    head, body = _add(page, "head"), _add(page, "body")
    _add(head, "meta", charset="utf-8")
    _add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    _add(head, "title", f"qfuse: {report.model}")
    _add(head, "style", _STYLE)
    _add(body, "h1", report.model)
    _summary(body, report)
    if report.missing:
        _add(body, "h2", "Why it does not compile")
        listing = _add(body, "ul")
        for each in report.missing:
            _add(listing, "li", each)
    if report.kernels:
        _kernels(body, report)
    if report.buffers:
        _arena(body, report)
    if stages:
        _add(body, "h2", "The IR after each pass")
    for stage in stages:
        if stage.text:
            details = _add(body, "details")
            _add(details, "summary", stage.name)
            _add(details, "pre", stage.text)
        else:
            _add(_add(body, "div", kind="note"), "code", f"{stage.name} changed nothing")
    return "<!DOCTYPE html>\n" + tostring(page, encoding="unicode", method="html")


def _add(parent: Element, tag: str, text: str = "", kind: str = "", **attributes: object) -> Element:
    element = SubElement(parent, tag, {name.replace("_", "-"): str(value) for name, value in attributes.items()})
    element.text = text
    if kind:
        element.set("class", kind)
    return element


def _summary(body: Element, report: Report) -> None:
    rows = [("Target", report.target), *[("Reference", report.reference)] * bool(report.reference)]
    for kind, specs in (("Input", report.inputs), ("Output", report.outputs)):
        rows += [(kind, f"{spec} {describe_quantization(spec)}") for spec in specs]
    sizes = {"Arena": report.arena_bytes, "Constants": report.constant_bytes, "Code": report.code_bytes}
    rows += [(name, f"{size:,} bytes") for name, size in sizes.items() if size is not None]
    table = _add(body, "table")
    for name, value in rows:
        row = _add(table, "tr")
        _add(row, "th", name)
        _add(row, "td", value)


def _kernels(body: Element, report: Report) -> None:
    times = [each.seconds or 0 for each in report.kernels]
    _add(body, "h2", "Kernels")
    _add(body, "p", f"{sum(times) * 1e6:,.1f} µs in all, on one thread and on random inputs.", "note")
    table = _add(body, "table", id="kernels")
    header = _add(table, "tr")
    for title in ("#", "µs", "", "MACs", "Of peak", "Plan", "Shapes", "Layers"):
        _add(header, "th", title, "number" if title in ("#", "µs", "MACs", "Of peak") else "")
    for number, (each, seconds) in enumerate(zip(report.kernels, times, strict=True)):
        row = _add(table, "tr")
        _add(row, "td", str(number), "number")
        _add(row, "td", f"{seconds * 1e6:,.2f}", "number")
        _add(_add(row, "td"), "div", kind="bar", style=f"width: {_BAR_EMS * seconds / (max(times) or 1):.2f}em")
        _add(row, "td", f"{each.macs:,}" if each.macs else "", "number")
        _add(row, "td", f"{each.share_of_peak:.0%}" if each.share_of_peak else "", "number")
        _add(row, "td", each.plan, "short")
        _add(row, "td", "\n".join([*each.inputs, f"→ {each.output}"]), "short")
        cell = _add(row, "td")
        for layer in each.layers:
            _add(cell, "div", layer)
            if layer in report.rounding:
                _add(cell, "div", report.rounding[layer], "note")
        for title, reason in (("In float", each.why_float), ("General loop nest", each.why_general)):
            if reason:
                _add(cell, "div", f"{title}: {reason}.", "note")


def _arena(body: Element, report: Report) -> None:
    _add(body, "h2", "The arena over time")
    _add(body, "p", "Kernels run from left to right. Each box is a buffer: point at it. State is orange.", "note")
    _add(body, "p", "Where each thread has a buffer of its own, only the first is drawn.", "note")
    picture = _add(body, "svg", viewBox=f"{-_MARGIN} -10 {_WIDTH + _MARGIN} {_HEIGHT + 35}", role="img")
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
    for number in range(0, count, -(-count // _MOST_TICKS)):
        _add(picture, "text", str(number), x=(number + 0.5) * across, y=_HEIGHT + 18, text_anchor="middle")
