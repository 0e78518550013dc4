import gc
import os

import pytest

from halfpixel.runtimes.gpu import gpu

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# The tests run side by side, and PyTorch's threads spin while they wait for one another.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# With every framework imported, a full collection of garbage takes a second.
gc.set_threshold(100_000)


def pytest_collection_finish(session):
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and gpu() is None:
        pytest.skip("no GPU")
