import os

import pytest

from halfpixel.runtimes.gpu import gpu

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and gpu() is None:
        pytest.skip("no GPU")
