"""python -m benchmarks.gpu [FILE]: all that needs a GPU, most telling first, into one file to attach to a report."""

import subprocess
import sys
import time
from pathlib import Path

from halfpixel.runtimes.gpu import gpu

# Each step's arguments to Python, and its share of the time in seconds. What one leaves over goes to the next.
STEPS = [
    (["halfpixel", "doctor", "--selftest"], 220),
    (
        [
            "pytest",
            "-v",
            "-m",
            "gpu",
            "--tb=short",
            "tests/runtimes/test_on_a_gpu.py",
            "tests/runtimes/test_engines.py",
        ],
        200,
    ),
    (["benchmarks", "engines"], 150),
]


def run(arguments: list[str], seconds: float) -> tuple[str, bool]:
    """A step's output as far as it got, and whether it succeeded in time."""
    command = [sys.executable, "-u", "-m", *arguments]
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=seconds)
    except subprocess.TimeoutExpired as late:
        return f"{(late.stdout or b'').decode(errors='replace')}\nStopped after {seconds:.0f} s.", False
    return f"{done.stdout.decode(errors='replace')}\nExit status {done.returncode}.", done.returncode == 0


def main(path: Path) -> int:
    deadline, succeeded = time.monotonic(), []
    with path.open("w", encoding="utf-8") as report:
        report.write(f"GPU: {gpu() or 'none, so nothing below has run on one'}\n")
        for arguments, share in STEPS:
            deadline += share
            output, has_succeeded = run(arguments, deadline - time.monotonic())
            section = f"\n$ python -m {' '.join(arguments)}\n{output}\n"
            # A report is passed on, so it doesn't name the user's folders.
            report.write(section.replace(str(Path.cwd()), ".").replace(str(Path.home()), "~"))
            report.flush()
            print(section, flush=True)
            succeeded.append(has_succeeded)
    print(f"Wrote {path}")
    return 3 if gpu() is None else int(not all(succeeded))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1] if sys.argv[1:] else "gpu-report.txt")))
