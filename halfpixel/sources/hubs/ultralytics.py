"""`ultralytics:best.pt`: a checkpoint of theirs, opened by the user's own installation of their package."""

from halfpixel import files, progress
from halfpixel.errors import HalfpixelError, failing_as, require
from halfpixel.sources.hubs.pretrained import Pretrained


def load_model(name: str, *, needs_weights: bool) -> Pretrained:
    path = files.expanded(name)
    # Their loader would download a file that isn't there, and give a .yaml random weights.
    files.require_content(path)
    if path.suffix != ".pt":
        raise HalfpixelError(f"ultralytics: is for their .pt files, and {path} is none; give an ONNX file as it is")
    with progress.quietly("ultralytics"), failing_as(f"{path} doesn't load in Ultralytics"):
        tasks = require("ultralytics.nn.tasks", "ultralytics", purpose=f"ultralytics:{name}")
        model, _ = tasks.load_checkpoint(str(path))
    return Pretrained(model.float().eval(), None)
