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
        cache_the_exporters_tables()


def cache_the_exporters_tables():
    """PyTorch's exporter would work out the same operators, signatures and decompositions for each export."""
    from torch.onnx._internal.exporter import _decomp, _registration, _schemas

    apis = _registration.onnxscript_apis
    apis.get_torchlib_ops = functools.cache(apis.get_torchlib_ops)
    _schemas.op_signature_from_function = functools.cache(_schemas.op_signature_from_function)
    decompositions = functools.cache(_decomp.create_onnx_friendly_decomposition_table)
    _decomp.create_onnx_friendly_decomposition_table = lambda ops: dict(decompositions(frozenset(ops)))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and gpu() is None:
        pytest.skip("no GPU")
