"""`--help` in groups, and what to type instead after the usual mistakes."""

from collections import defaultdict
from difflib import get_close_matches

import click

from halfpixel.contents import MODEL_SUFFIXES

_SOURCES = {
    "net.py:build": "A model, or a function that builds one, in a file or a module",
    "hf:ID, timm:NAME, torchvision:NAME": "A model by name, with its weights",
    "ultralytics:best.pt": "A checkpoint from Ultralytics",
    "model.onnx": "Anybody's ONNX file",
    "model.pt, model.pt2": "TorchScript, or a program from torch.export",
    "model.keras, a SavedModel folder": "TensorFlow",
    "resize.json, module.json": "One resize as a descriptor, or a Relax module",
}
# What other tools call our commands and our options.
_COMMANDS = {
    **dict.fromkeys(("export", "build", "compile", "quantize", "quantise", "repair"), "convert"),
    **dict.fromkeys(("verify", "validate", "compare", "test"), "check"),
    **dict.fromkeys(("benchmark", "profile", "time"), "bench"),
    **dict.fromkeys(("predict", "infer"), "run"),
    **dict.fromkeys(("info", "show"), "inspect"),
}
_OPTIONS = {
    **{f"--{precision}": f"--precision {precision}" for precision in ("fp32", "fp16", "bf16", "int8")},
    "--half": "--precision fp16",
    "--saveEngine": "--engine FILE",
    **dict.fromkeys(("--checkpoint", "--ckpt"), "--weights FILE"),
    **dict.fromkeys(("--dynamic", "--imgsz", "--batch"), "--shape 1..8,3,640,640"),
}


class Command(click.Command):
    """Its epilog has one example on each line."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # A --json that may stand alone doesn't take the model behind it for its file.
        if any(getattr(parameter, "flag_value", None) == "-" for parameter in self.params):
            pairs = zip(args, [*args[1:], ""], strict=False)
            args = [
                "--json=-" if word == "--json" and after.lower().endswith(MODEL_SUFFIXES) else word
                for word, after in pairs
            ]
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            meant = _OPTIONS.get(error.option_name, "")
            if any(meant.partition(" ")[0] in parameter.opts for parameter in self.params):
                raise click.UsageError(f"No such option: {error.option_name}. Did you mean {meant}?", ctx) from None
            raise

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = defaultdict(list)
        if any(parameter.name == "source" for parameter in self.params):
            sections["SOURCE may be"] = list(_SOURCES.items())
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections[getattr(parameter, "title", "")].append(record)
        others = sections.pop("")
        sections["Other options" if sections else "Options"] = others
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records, col_max=36)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            formatter.write(
                "".join(f"  halfpixel {line.strip()}\n" for line in (self.epilog or "").strip().split("\n"))
            )


class Commands(click.Group):
    command_class = Command
    format_epilog = Command.format_epilog

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        word = args[0]
        if word not in self.commands and not word.startswith("-") and not ctx.resilient_parsing:
            nearest = get_close_matches(word, self.commands, n=1)
            # A source, with no command in front of it.
            for_source = f"convert {word}" if "." in word or ":" in word else ""
            if meant := _COMMANDS.get(word) or for_source or next(iter(nearest), ""):
                ctx.fail(f"No such command {word!r}. Did you mean {meant!r}?")
        return super().resolve_command(ctx, args)
