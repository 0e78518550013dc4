"""The options as flags, and their texts as the values that the API takes."""

from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import click

from halfpixel.errors import HalfpixelError
from halfpixel.options import Option, TrtexecShapes, options_in

Command = Callable[..., None]
FILE = click.Path(path_type=Path)

verbose = click.option("-v", "--verbose", is_flag=True, help="Show the exporters' own output, and tracebacks.")


class Flag(click.Option):
    """An option on the command line, under the `title` of its group."""

    def __init__(self, keyword: str, option: Option, title: str) -> None:
        settings: dict[str, Any] = {"multiple": option.repeats}
        if option.default is not None:
            settings |= {"default": option.default, "show_default": option.takes is not bool}
        if option.takes is bool:
            settings["is_flag"] = True
        elif isinstance(option.takes, tuple):
            settings["type"] = click.Choice(option.takes, case_sensitive=False)
        elif isinstance(option.takes, str):
            settings["metavar"] = option.takes
        else:
            settings["type"] = {Path: FILE, int: click.IntRange(0), float: float}[option.takes]
            settings["metavar"] = "N" if option.takes is int else None
        super().__init__([*option.flags.split(), keyword], help=option.help, **settings)
        self.title = title
        self.option = option

    @property
    def key(self) -> str:
        """Its name in `halfpixel.toml`."""
        return next(flag for flag in self.opts if flag.startswith("--")).removeprefix("--")


def flags(*groups: type) -> Callable[[click.Command], click.Command]:
    """Add these groups to a command. It gets the texts of those that are given as one dict, `texts`."""

    def decorate(command: click.Command) -> click.Command:
        callback = command.callback
        assert callback is not None

        @wraps(callback)
        def with_texts(**values: Any) -> None:
            own = {name: value for name, value in values.items() if name not in options_in(*groups)}
            callback(texts=given_in(click.get_current_context()), **own)

        for group in groups:
            command.params += [Flag(*each, str(group.__doc__)) for each in options_in(group).items()]
        command.callback = with_texts
        return command

    return decorate


def given_in(context: click.Context) -> dict[str, Any]:
    """The flags that were on the command line, by their keywords."""
    names = [str(flag.name) for flag in context.command.params if isinstance(flag, Flag)]
    typed = click.core.ParameterSource.COMMANDLINE
    return {name: context.params[name] for name in names if context.get_parameter_source(name) is typed}


def parsed(texts: dict[str, Any]) -> dict[str, Any]:
    """The flags' texts as the API takes them."""
    options = texts | {keyword: parse(texts[keyword]) for keyword, parse in _PARSERS.items() if keyword in texts}
    ends: list[Any] = [options.pop(keyword, None) for keyword in options_in(TrtexecShapes)]
    if any(ends):
        from halfpixel.shapes.notation import parse_trtexec

        if "shapes" in options:
            raise HalfpixelError("--shape conflicts with --min-shapes, --opt-shapes and --max-shapes; use one way")
        options["shapes"] = parse_trtexec(*ends)
    return options


def _shapes(texts: Sequence[str]) -> list[str] | dict[str, str]:
    """Shapes by position, or all by name."""
    from halfpixel.shapes.notation import split_name

    pairs = [split_name(text) for text in texts]
    named = {name: shape for name, shape in pairs if name is not None}
    if named and len(named) < len(pairs):
        raise HalfpixelError("give each shape its own input's name, or give none a name")
    return named or [shape for _, shape in pairs]


def _constants(texts: Sequence[str]) -> dict[str, object]:
    from halfpixel.sources.constants import parse_flag

    return dict(map(parse_flag, texts))


def names(texts: Sequence[str]) -> list[str]:
    """The names in repeated options, each of which may list several."""
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


def _tolerances(texts: Sequence[str]) -> dict[str, float]:
    """Each `NAME:NUMBER` or `NAME=NUMBER` by its name. A bare number goes by "", which stands for the others."""
    found = {}
    for text in texts:
        name, _, number = text.rpartition("=" if "=" in text else ":")
        try:
            found[name.strip()] = float(number)
        except ValueError:
            raise HalfpixelError(f"'{text}' is not a tolerance; write 1e-3, or logits:1e-3 for one output") from None
    return found


_PARSERS: dict[str, Callable[[Any], object]] = {
    "shapes": _shapes,
    "constants": _constants,
    "profiles": lambda texts: [_shapes([text]) for text in texts],
    **dict.fromkeys(("keep_outputs", "input_names", "output_names", "outputs"), names),
    **dict.fromkeys(("atol", "rtol"), _tolerances),
}
