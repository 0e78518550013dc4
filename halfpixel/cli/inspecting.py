"""`halfpixel inspect`: a file's contents as text or as JSON, and then the audit."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from halfpixel import files
from halfpixel.cli import json_output
from halfpixel.cli.screen import Screen
from halfpixel.contents import Contents, read_contents, with_ranges
from halfpixel.options import Given
from halfpixel.terminal import printable

_LONGEST_VALUE = 100


def inspect_file(screen: Screen, path: Path, tensorrt: Given | None, json_path: Path | None) -> None:
    """Without the options for `tensorrt`, there is no audit."""
    path = files.expanded(path)
    json_output.require_writable(json_path, [path])
    contents, audits = read_contents(path), []
    if json_path != json_output.STANDARD_OUTPUT:
        screen.show("\n".join(map(printable, _lines(path, contents))))
    lines = []
    if tensorrt is not None:
        from halfpixel.diagnostics.audits import audit_engine, audit_onnx

        if contents.kind == "ONNX":
            audits = audit_onnx(path, tensorrt)
        else:
            is_known = bool(contents.inputs)
            contents, audits = audit_engine(path, contents, tensorrt)
            lines = [] if is_known else list(_ends(contents))
        for audit in audits:
            lines += [f"{audit.target}: {audit.verdict}", *(f"  {finding}" for finding in audit.findings)]
    document = {"halfpixel": 1, "file": str(path), **asdict(contents), "audits": list(map(asdict, audits))}
    json_output.show(screen, "\n".join(map(printable, lines)), json.dumps(document, indent=2), json_path)


def _lines(path: Path, contents: Contents) -> Iterator[str]:
    yield f"{path}: {contents.kind}, {_amount(contents.size, ('bytes', 'kB', 'MB', 'GB'))}"
    if not contents.versions:
        yield "halfpixel has not built it, so its inputs and outputs show only where it can be loaded"
    else:
        yield f"Made with {', '.join(f'{name} {version}' for name, version in contents.versions.items())}"
    yield from _ends(contents)
    yield from _section("Stages", {option: _steps(steps) for option, steps in contents.stages.items()})
    weights = {
        kind: f"{_amount(count, ('', 'thousand', 'million', 'billion'))} values"
        for kind, count in contents.weights.items()
    }
    yield from _section("Precisions of the weights and constants", weights)
    if contents.operators:
        yield f"Operators, in {sum(contents.operators.values()):,} nodes"
        yield f"  {', '.join(f'{name} {count}' for name, count in contents.operators.items())}"
    yield from _section("Metadata", {key: _short(value) for key, value in contents.metadata.items()})


def _ends(contents: Contents) -> Iterator[str]:
    inputs, outputs = with_ranges(contents.inputs, contents.outputs)
    yield from _section("Inputs", inputs)
    yield from _section("Outputs", outputs)


def _section(title: str, entries: Mapping[str, str]) -> list[str]:
    return [title, *(f"  {name}: {text}" for name, text in entries.items())] if entries else []


def _steps(steps: Mapping[str, Any]) -> str:
    texts = {key: json.dumps(value, ensure_ascii=False) for key, value in steps.items() if value is not None}
    if steps.get("names"):
        texts["names"] = f"{len(steps['names'])} classes"
    return ", ".join(f"{key} {text}" for key, text in texts.items())


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"


def _amount(count: int, units: tuple[str, ...]) -> str:
    power = min((len(str(count)) - 1) // 3, len(units) - 1)
    return f"{count / 1000**power:.{1 if power else 0}f} {units[power]}".strip()
