import functools
import gc
import os
from importlib.util import find_spec

import pytest

from halfpixel.runtimes.gpu import gpu

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# The tests run side by side, and PyTorch's threads spin while they wait for one another.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# With every framework imported, a full collection of garbage takes a second.
gc.set_threshold(100_000)


def pytest_collection_finish(session):
    gc.freeze()
    if find_spec("onnxscript") and any(item.get_closest_marker("slow") for item in session.items):
        from torch.onnx._internal.exporter._registration import onnxscript_apis

        # Each export would parse the source of all of ONNX Script's operators anew.
        onnxscript_apis.get_torchlib_ops = functools.cache(onnxscript_apis.get_torchlib_ops)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and gpu() is None:
        pytest.skip("no GPU")
