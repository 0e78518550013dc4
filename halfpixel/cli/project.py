"""`halfpixel.toml`: a project's models. Each table is read as the command line that it stands for."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from halfpixel import files, options
from halfpixel.cli import destinations, jobs
from halfpixel.cli.options import Flag, given_in
from halfpixel.cli.screen import Screen
from halfpixel.errors import HalfpixelError, failing_as, located, suggest
from halfpixel.parity.report.project import ModelResult, ProjectReport

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FILE_NAME = "halfpixel.toml"
# These describe one model, so they can't be given for all.
_OF_ONE_MODEL = (options.Model, options.Examples, options.TrtexecShapes, options.Destinations, options.Ends)


@dataclass(frozen=True)
class Entry:
    """A model of the project. `texts` are its flags for `convert`."""

    name: str
    source: str
    texts: dict[str, Any]

    @property
    def results(self) -> list[Path]:
        return list(options.picked(self.texts, options.Destinations).values())


@dataclass(frozen=True)
class Project:
    """The file, and those of its models that are asked for."""

    path: Path
    entries: Sequence[Entry]

    @classmethod
    def read(cls, path: Path | None, names: Sequence[str], command: click.Command) -> "Project":
        """Without a `path`, the file is looked for in this folder and those above it. `command` is `convert`."""
        path = files.expanded(path) if path else _nearest()
        files.require_content(path)
        with failing_as(f"{path} is not valid TOML"):
            document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        with located(str(path)):
            entries = {name: _entry(name, table, command) for name, table in _tables(document).items()}
            for name in names:
                if name not in entries:
                    raise HalfpixelError(f"there is no model '{name}'; {suggest(name, entries)}")
        return cls(path, [entry for entry in entries.values() if entry.name in names or not names])

    def convert(self, screen: Screen, texts: dict[str, Any]) -> int:
        """Convert each model, with the command line's flags in front of its own. Returns the worst exit status."""

        def job(entry: Entry, common: dict[str, Any]) -> ModelResult:
            own = entry.texts
            if not common.get("check", True):
                unused = options.options_in(options.Reports, options.Comparison, options.Trials)
                own = {keyword: value for keyword, value in own.items() if keyword not in unused}
            return jobs.convert(screen, entry.source, own | common)

        return self._run(screen, texts, job)

    def check(self, screen: Screen, texts: dict[str, Any]) -> int:
        """Check each model's ONNX file, or its engine where it has no other."""

        def job(entry: Entry, common: dict[str, Any]) -> ModelResult:
            groups = options.Check, options.Examples, options.TrtexecShapes, options.Reports
            own = options.picked(entry.texts, *groups)
            # An ONNX file shows its own precision.
            if "output" in entry.texts:
                own.pop("precision", None)
            return jobs.check(screen, entry.source, entry.results[0], own | common)

        return self._run(screen, texts, job)

    def _run(self, screen: Screen, texts: dict[str, Any], job: Callable[[Entry, dict[str, Any]], ModelResult]) -> int:
        if own := options.picked(texts, *_OF_ONE_MODEL):
            flag = options.options_in(*_OF_ONE_MODEL)[min(own)].flags.split()[0]
            raise HalfpixelError(f"{flag} is for one model; give its SOURCE, or put the option into {self.path}")
        reports = {keyword: _absolute(path) for keyword, path in options.picked(texts, options.Reports).items()}
        common = {keyword: _absolute(value) for keyword, value in texts.items() if keyword not in reports}
        destinations.REPORT.require_replaceable(*reports.values())
        path, results = self.path.absolute(), []
        with _inside(path.parent):
            self._require_distinct(list(reports.values()), path)
            for entry in self.entries:
                screen.show(f"Model {entry.name}")
                try:
                    result = job(entry, common)
                except Exception as error:
                    result = ModelResult(exit_status=screen.show_error(error), error=str(error))
                results.append(result.model_copy(update={"name": entry.name}))
                screen.show()
        report = ProjectReport(models=results)
        screen.show(report.to_text())
        jobs.write_reports(report, reports)
        return report.exit_status

    def _require_distinct(self, reports: Sequence[Path], path: Path) -> None:
        """No two models write one file, and no report takes the place of anything."""
        written = [
            x for each in self.entries for x in (*each.results, *options.picked(each.texts, options.Reports).values())
        ]
        files.require_distinct([*written, *reports], [path])
        for entry in self.entries:
            jobs.require_distinct(entry.source, entry.texts, reports)


def _nearest() -> Path:
    for folder in (Path(), *Path.cwd().parents):
        if (folder / FILE_NAME).is_file():
            return folder / FILE_NAME
    raise HalfpixelError(f"give a SOURCE, or list the models in a {FILE_NAME}; see --help")


def _tables(document: Mapping[str, Any]) -> Mapping[str, Any]:
    for key in document:
        if key != "models":
            raise HalfpixelError(f"unknown key '{key}'; {suggest(key, ['models'])}")
    tables = document.get("models")
    if not (isinstance(tables, Mapping) and tables and all(isinstance(each, Mapping) for each in tables.values())):
        raise HalfpixelError('each model needs a table of its own, as in [models.NAME] with source = "net.py:build"')
    return tables


def _entry(name: str, table: Mapping[str, Any], command: click.Command) -> Entry:
    known = {flag.key: flag for flag in command.params if isinstance(flag, Flag)}
    arguments = []
    with located(f"model '{name}'"):
        for written, value in table.items():
            key = written.replace("_", "-")
            if key == "no-check" and isinstance(value, bool):
                key, value = "check", not value
            if key in known:
                arguments += _arguments(known[key], value)
            elif key != "source":
                raise HalfpixelError(f"unknown key '{written}'; {suggest(key, ['source', *known])}")
        if not isinstance(table.get("source"), str):
            raise HalfpixelError('it needs a source, as in source = "net.py:build"')
        try:
            texts = given_in(command.make_context(command.name, arguments))
        except click.UsageError as error:
            raise HalfpixelError(error.format_message()) from None
    if not options.picked(texts, options.Destinations):
        texts["output"] = Path(f"{name}.onnx")
    return Entry(name, table["source"], texts)


def _arguments(flag: Flag, value: Any) -> list[str]:
    """A key's value as words of a command line."""
    if flag.is_flag:
        if not isinstance(value, bool):
            raise HalfpixelError(f"{flag.key} must be true or false")
        return flag.opts[:1] if value else flag.secondary_opts
    if isinstance(value, bool) or (isinstance(value, list) and not flag.multiple):
        raise HalfpixelError(f"{flag.key} must be one text or number")
    if isinstance(value, Mapping) and not flag.multiple:
        texts = [json.dumps(value, default=str)]
    elif isinstance(value, Mapping):
        separator = ":" if flag.name == "shapes" else "="
        texts = [f"{name}{separator}{_text(each)}" for name, each in value.items()]
    else:
        is_several = isinstance(value, list) and not all(isinstance(each, int) for each in value)
        texts = list(map(_text, value)) if is_several else [_text(value)] * (value != [])
    return [f"--{flag.key}={text}" for text in texts]


def _text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _absolute(value: Any) -> Any:
    """A flag's value, such that it means the same in the project's folder."""
    if isinstance(value, tuple):
        return tuple(map(_absolute, value))
    return files.expanded(value).absolute() if isinstance(value, Path) else value


@contextmanager
def _inside(folder: Path) -> Iterator[None]:
    earlier = Path.cwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(earlier)
