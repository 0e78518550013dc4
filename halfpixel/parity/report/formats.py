"""A report as text, JUnit XML, Markdown and HTML. Names come from other people's models, and stay text in each."""

import math
import re
from functools import cache
from xml.etree import ElementTree

import jinja2
from markupsafe import Markup

from halfpixel.parity.report.results import Backend, Results, Status
from halfpixel.parity.report.rows import Row, brief_rows, rows, worst_trials
from halfpixel.shapes.specs import DType
from halfpixel.terminal import printable

_VERDICTS = {
    Status.PASSED: "Parity passed",
    Status.FAILED: "Parity failed",
    Status.NOT_DECIDED: "Parity is not decided",
    Status.NOT_RUN: "Parity was not checked",
}
_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
_FORMULA = "a kernel or a step of the source has no library that runs here, so its side is its formula"


def text(report: Results, *, verbose: bool) -> str:
    """For a terminal."""
    culprit = f" at node '{report.culprit}'" if report.culprit else ""
    lines = [f"{_verdict(report)}{culprit}: {report.cause}"]
    if report.remedy:
        lines.append(f"To fix it: {report.remedy}")
    for backend in report.backends:
        lines.append(f"{backend.name}: {_headline(backend)}")
        shown = rows(backend) if verbose else brief_rows(backend)
        lines += [f"  {row.status.value:8} {row}" for row in shown]
    lines += [f"Note: {note}" for note in _notes(report)]
    if report.layers:
        lines += ["Layers", f"  {'error':9}{'cosine':10}module"]
        lines += [f"  {layer.error:<9.1e}{layer.cosine:<10.6f}{layer.module}" for layer in report.layers]
    return "\n".join(map(printable, lines))


def junit(report: Results) -> str:
    return junit_document(_suites(report))


def junit_document(suites: list[ElementTree.Element]) -> str:
    root = ElementTree.Element("testsuites", name="halfpixel")
    root.extend(suites)
    for element in (root, *root):
        for attribute, tag in _COUNTED.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def model_suites(name: str, report: Results | None, error: str) -> list[ElementTree.Element]:
    """The suites of one model among several, with its name in front."""
    suites = [] if report is None else _suites(report)
    if error or report is None:
        suites.append(ElementTree.Element("testsuite", name="halfpixel"))
        case = ElementTree.SubElement(suites[-1], "testcase", classname="halfpixel", name="model")
        ElementTree.SubElement(case, "error" if error else "skipped", message=printable(error or "it was not checked"))
    for suite in suites:
        suite.set("name", printable(f"{name}: {suite.get('name')}"))
        for case in suite.iter("testcase"):
            case.set("classname", suite.attrib["name"])
    return suites


def markdown(report: Results) -> str:
    return _render("report.md", report)


def html(report: Results) -> str:
    return render("page.html", title=f"{_verdict(report)}: {report.artefact}", body=html_section(report))


def html_section(report: Results) -> Markup:
    return Markup(_render("report.html", report))


def render(template: str, **context: object) -> str:
    return _templates().get_template(template).render(**context)


def _suites(report: Results) -> list[ElementTree.Element]:
    """A suite for each back end. What is not decided is an error, and whatever else didn't pass or fail is skipped."""
    suites = []
    for backend in report.backends:
        suites.append(ElementTree.Element("testsuite", name=printable(backend.name)))
        cases = list(rows(backend))
        if backend.was_prevented or not cases:
            cases.append(Row(backend.status, "model", report.artefact, backend.reason))
        suites[-1].extend(_test_case(row, backend, report) for row in cases)
    return [*suites, _layer_suite(report)] if report.layers else suites


def _test_case(row: Row, backend: Backend, report: Results) -> ElementTree.Element:
    case = ElementTree.Element("testcase", classname=printable(backend.name), name=printable(f"{row.kind} {row.name}"))
    if row.status is Status.FAILED:
        failure = ElementTree.SubElement(case, "failure", message=printable(row.detail))
        failure.text = printable(f"{report.cause}. {report.remedy}")
    elif row.status is Status.NOT_DECIDED:
        ElementTree.SubElement(case, "error", message=printable(row.detail))
    elif row.status is not Status.PASSED:
        ElementTree.SubElement(case, "skipped", message=printable(row.detail))
    elif row.has_figures:
        ElementTree.SubElement(case, "system-out").text = printable(row.detail)
    return case


def _layer_suite(report: Results) -> ElementTree.Element:
    """The layers are measured and not judged, so they are properties and no test cases."""
    suite = ElementTree.Element("testsuite", name="layers")
    properties = ElementTree.SubElement(suite, "properties")
    for layer in report.layers:
        measured = f"error {layer.error:.1e}, cosine {layer.cosine:.6f}"
        ElementTree.SubElement(properties, "property", name=printable(layer.module), value=measured)
    return suite


def _verdict(report: Results) -> str:
    """The verdict's first words, with each precision below float32 that an output was held to."""
    outputs = report.of_artefact.outputs if report.of_artefact else []
    halves = sorted({output.precision for output in outputs} & {DType.F16.value, DType.BF16.value, DType.S8.value})
    return _VERDICTS[report.status] + (f" in {' and '.join(halves)}" if halves else "")


def _headline(backend: Backend) -> str:
    return f"{backend.status.value} ({backend.reason})" if backend.was_prevented else backend.status.value


def _notes(report: Results) -> list[str]:
    return [_FORMULA, *report.notes] if report.oracle == "formula" else report.notes


def _render(template: str, report: Results) -> str:
    failing, outputs = [], []
    for backend in report.backends:
        failing += [(backend, resize) for resize in worst_trials(backend.resizes) if resize.status is Status.FAILED]
        outputs += [(backend, output) for output in worst_trials(backend.outputs) if output.heat]
    context = {"verdict": _verdict(report), "notes": _notes(report), "failing": failing, "outputs": outputs}
    helpers = {"rows": rows, "brief_rows": brief_rows, "headline": _headline, "log10": math.log10}
    return render(template, report=report, **helpers, **context)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("halfpixel.parity.report"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        # Markup that a macro has made is a subclass of str, and is left as it is.
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["code"] = _code_span
    return environment


def _code_span(content: str, *, in_table: bool = False) -> str:
    """Text as a Markdown code span, in which nothing is markup, a link or a mention."""
    content = printable(content)
    if in_table:
        # A table's bars are read before its spans.
        content = content.replace("|", "\\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", content)), default=0))
    return f"{fence} {content} {fence}" if content else ""
