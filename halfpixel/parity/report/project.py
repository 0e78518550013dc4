"""One report for all the models of a project."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, computed_field

from halfpixel.errors import failing_as
from halfpixel.parity.report import Report, formats
from halfpixel.parity.report.results import Status
from halfpixel.terminal import printable


class ModelResult(BaseModel):
    """What came of one model: the `error` that ended its command, and its `report` if it got as far as a check."""

    model_config = ConfigDict(frozen=True)

    name: str = ""
    exit_status: int
    error: str = ""
    report: Report | None = None

    @property
    def outcome(self) -> str:
        """In a word or two."""
        if self.error:
            return "error"
        return "not checked" if self.report is None else self.report.status.value


class ProjectReport(BaseModel):
    """Users keep these files, so the keys are fixed for good."""

    model_config = ConfigDict(frozen=True)

    halfpixel_project: Literal[1] = 1
    models: list[ModelResult]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def exit_status(self) -> int:
        return max(model.exit_status for model in self.models)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return all(model.outcome == Status.PASSED.value for model in self.models)

    @classmethod
    def from_json(cls, text: str | bytes) -> "ProjectReport":
        with failing_as("not a project's report of this version of halfpixel"):
            return cls.model_validate_json(text)

    def to_text(self) -> str:
        return "\n".join(["Models", *(printable(f"  {model.outcome:12} {model.name}") for model in self.models)])

    def to_json(self) -> str:
        return self.model_dump_json(indent=2)

    def to_junit(self) -> str:
        suites = [suite for each in self.models for suite in formats.model_suites(each.name, each.report, each.error)]
        return formats.junit_document(suites)

    def to_markdown(self) -> str:
        return formats.render("project.md", models=self.models, markdown=formats.markdown)

    def to_html(self) -> str:
        return formats.render("project.html", models=self.models, section=formats.html_section)
