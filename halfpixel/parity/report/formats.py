"""A report as text, JUnit XML, Markdown and HTML. Names come from other people's models, and stay text in each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from xml.etree import ElementTree

import jinja2

from halfpixel.parity.report.results import Backend, OutputResult, Report, ResizeResult, Status
from halfpixel.terminal import printable

_VERDICTS = {Status.PASSED: "Parity passed", Status.FAILED: "Parity failed", Status.NOT_RUN: "Parity was not checked"}
_FORMULA = "the source's own kernel can't run here, so its side is its formula"


@dataclass(frozen=True)
class Row:
    status: Status
    kind: str
    name: str
    detail: str


def rows(backend: Backend) -> Iterator[Row]:
    """One for each resize and each output, showing its worst trial, and one for each finding."""
    for resize in _worst(backend.resizes):
        name = " at ".join(dict.fromkeys(filter(None, [resize.node, resize.where])))
        yield Row(resize.status, "resize", name or resize.call, _detail(resize))
    for output in _worst(backend.outputs):
        trials = sum(other.name == output.name for other in backend.outputs)
        yield Row(
            output.status,
            "output",
            output.name,
            f"{_detail(output)}; {f'worst of {trials}: ' * (trials > 1)}{output.trial}",
        )
    for finding in backend.findings:
        yield Row(finding.status, "node", finding.node or "", finding.cause)


def headline(backend: Backend) -> str:
    return backend.status.value + (f" ({backend.reason})" if backend.reason else "")


def notes(report: Report) -> list[str]:
    return [_FORMULA] * (report.oracle == "formula") + report.notes


def text(report: Report) -> str:
    lines = []
    for backend in report.backends:
        lines.append(f"{backend.name}: {headline(backend)}")
        lines += [f"  {row.status.value:8} {row.kind} {row.name}: {row.detail}" for row in rows(backend)]
    lines += [f"Note: {note}" for note in notes(report)]
    culprit = f" at node '{report.culprit}'" if report.culprit else ""
    lines.append(f"{_VERDICTS[report.status]}{culprit}: {report.cause}")
    lines += [f"To mend it: {report.remedy}"] * bool(report.remedy)
    return "\n".join(map(printable, lines))


def junit(report: Report) -> str:
    root = ElementTree.Element("testsuites", name="halfpixel")
    for backend in report.backends:
        suite = ElementTree.SubElement(root, "testsuite", name=printable(backend.name))
        cases = list(rows(backend))
        if backend.reason or not cases:
            cases.append(Row(backend.status, "model", report.artefact, backend.reason))
        for row in cases:
            case = ElementTree.SubElement(
                suite, "testcase", classname=printable(backend.name), name=printable(f"{row.kind} {row.name}")
            )
            if row.status is not Status.PASSED:
                outcome = ElementTree.SubElement(
                    case, "failure" if row.status is Status.FAILED else "skipped", message=printable(row.detail)
                )
                outcome.text = printable(f"{report.cause}. {report.remedy}") if row.status is Status.FAILED else None
    for element in (root, *root):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")):
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def markdown(report: Report) -> str:
    return _render("report.md", report)


def html(report: Report) -> str:
    return _render("report.html", report)


def _render(template: str, report: Report) -> str:
    failing = [
        (backend, part)
        for backend in report.backends
        for part in _worst(backend.resizes)
        if part.status is Status.FAILED
    ]
    outputs = [(backend, part) for backend in report.backends for part in _worst(backend.outputs) if part.heat]
    context = {"verdict": _VERDICTS[report.status], "notes": notes(report), "failing": failing, "outputs": outputs}
    return _templates().get_template(template).render(report=report, rows=rows, headline=headline, **context)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("halfpixel.parity.report"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["code"] = _code_span
    return environment


def _code_span(content: str, *, in_table: bool = False) -> str:
    """In a code span nothing is markup, a link or a mention. Only a table's bars are read before it."""
    content = printable(content).replace("|", "\\|") if in_table else printable(content)
    fence = "`" * (1 + max(map(len, re.findall("`+", content)), default=0))
    return f"{fence} {content} {fence}" if content else ""


def _worst(results: list[ResizeResult] | list[OutputResult]) -> list:  # type: ignore[type-arg]
    worst: dict[object, ResizeResult | OutputResult] = {}
    for result in results:
        key = result.name if isinstance(result, OutputResult) else (result.node, result.where)
        worst[key] = max(worst.get(key, result), result, key=_badness)
    return list(worst.values())


def _badness(result: ResizeResult | OutputResult) -> tuple[bool, bool, float]:
    return result.status is Status.FAILED, result.status is Status.PASSED, (result.error or 0) / (result.allowed or 1)


def _detail(result: ResizeResult | OutputResult) -> str:
    if result.error is None:
        return result.cause
    is_bound = isinstance(result, ResizeResult) and result.method == "weights"
    measured = f"{'worst-case error' if is_bound else 'error'} {result.error:.2g}, allowed {result.allowed:.2g}"
    return f"{result.cause} ({measured})" if result.cause else measured
