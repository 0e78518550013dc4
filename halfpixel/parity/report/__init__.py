"""The result of a check as data, and the formats that show it."""

from __future__ import annotations

from halfpixel.errors import failing_as
from halfpixel.parity.report import formats
from halfpixel.parity.report.results import Results


class Report(Results):
    """The result of `check`. It is true when parity has passed, and prints as the command line shows it.

    Attributes:
        passed: Whether the artefact was run, and matches its source.
        status: "passed", "failed", "not decided" or "not run".
        culprit: The name of the first wrong node, if one was found.
        cause: The verdict's reason, in a sentence.
        remedy: The command that fixes it, if there is one.
        backends: What each runtime and parser found. The artefact's own comes first.
        oracle: "formula" where the source's own kernel can't run here, and else "framework".
        source: What the artefact was checked against.
        artefact: What was checked.
        notes: Remarks, such as a size that was left out.
        layers: Each module's error, if they were asked for.
        version: The number of the JSON format.
        halfpixel: The version that checked.
    """

    @classmethod
    def from_json(cls, text: str | bytes) -> Report:
        """Open the `text` of a JSON report."""
        with failing_as("not a report of this version of halfpixel"):
            return cls.model_validate_json(text)

    def to_json(self) -> str:
        """Everything, in a form that `from_json` opens again."""
        return self.model_dump_json(indent=2)

    def to_junit(self) -> str:
        """JUnit XML, with a test case for each resize, output and finding."""
        return formats.junit(self)

    def to_markdown(self) -> str:
        """A summary, for a pull request or a job's page."""
        return formats.markdown(self)

    def to_html(self) -> str:
        """One self-contained page, with plots of whatever failed."""
        return formats.html(self)

    def to_text(self, *, verbose: bool = False) -> str:
        """The verdict, and then what failed or is open. What passed is only counted, unless `verbose`."""
        return formats.text(self, verbose=verbose)

    def __str__(self) -> str:
        return self.to_text()

    def __bool__(self) -> bool:
        return self.passed
