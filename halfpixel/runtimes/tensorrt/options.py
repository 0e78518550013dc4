"""How an engine is to be built, and the `trtexec` command that builds it in the same way."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from halfpixel import files
from halfpixel.runtimes.tensorrt.products import Product
from halfpixel.shapes.declaration import Declaration


@dataclass(frozen=True)
class BuildOptions:
    product: Product
    profiles: Sequence[Declaration] = ()
    workspace: int | None = None  # Bytes.
    timing_cache: Path | None = None
    plugins: Sequence[Path] = ()


def profile_shapes(options: BuildOptions) -> list[dict[str, list[tuple[int, ...]]]]:
    varying = {name for profile in options.profiles for name, spec in profile.specs.items() if not spec.is_fixed}
    return [
        {
            name: [spec.shape_at(values) for values in (profile.smallest(), profile.preferred(), profile.largest())]
            for name, spec in profile.specs.items()
            if name in varying or len(options.profiles) > 1
        }
        for profile in options.profiles
        if varying or len(options.profiles) > 1
    ]


def command(options: BuildOptions, onnx: files.AnyPath, engine: files.AnyPath) -> str:
    """The same build with NVIDIA's own tool, for the machine where the engine will run."""
    words = ["trtexec", f"--onnx={onnx}", f"--saveEngine={engine}", "--stronglyTyped", "--noTF32"]
    profiles = profile_shapes(options)
    for index, profile in enumerate(profiles):
        words += [f"--profile={index}"] * (len(profiles) > 1)
        for end, flag in enumerate(("min", "opt", "max")):
            quoted = {f"'{name}'" if ":" in name else name: shapes[end] for name, shapes in profile.items()}
            words.append(f"--{flag}Shapes=" + ",".join(f"{k}:{'x'.join(map(str, v))}" for k, v in quoted.items()))
    if options.workspace:
        words.append(f"--memPoolSize=workspace:{options.workspace / 2**20:g}")
    if options.timing_cache:
        words.append(f"--timingCacheFile={options.timing_cache}")
    return shlex.join(words + [f"--staticPlugins={plugin}" for plugin in options.plugins])
