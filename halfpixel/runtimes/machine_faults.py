"""Tell a machine's fault from a model's. CUDA's libraries give no code for it, only their words."""

import re

from halfpixel.errors import UnavailableError

_DRIVER = "update the NVIDIA driver, or install builds for an older CUDA, such as tensorrt-cu12"
MORE_MEMORY = "there is not enough memory; free some, or declare smaller sizes"
_NO_MEMORY = r"out ?of ?memory|MemoryError|ALLOC_FAILED|(failed to|can't) allocate|bad.alloc|OOM when allocating"
# What the libraries say, and for each the cause and the remedy. The numbers are those of `cudaError_t`.
_FAULTS = {
    r"error:? 35\b|failure 35\b|driver version is insufficient|InsufficientDriver": f"the driver is too old; {_DRIVER}",
    rf"error:? 2\b|failure 2\b|{_NO_MEMORY}": MORE_MEMORY,
    r"error:? (46|100)\b|failure (46|100)\b|no CUDA-capable device|busy or unavailable": (
        "the GPU is busy or hidden; see nvidia-smi and CUDA_VISIBLE_DEVICES"
    ),
    r"error:? 209\b|no kernel image|ARCH_MISMATCH": "this build has no code for this GPU; install one that has",
    r"Cannot compile operation .* for Turing": (
        "TensorRT-RTX lacks an operator in this type on Turing; use --precision fp16, or TensorRT itself"
    ),
    r"libcudnn|cudnn\w*64_|cudnn is unavailable|CUDNN_STATUS_(NOT_INITIALIZED|SUBLIBRARY)": (
        "cuDNN doesn't load; run: pip install 'halfpixel[gpu]'"
    ),
    r"libcu(blas|dart|fft|rand)|libnvrtc|(cublas|cudart)\w*64_": (
        "a CUDA library doesn't load; run: pip install 'halfpixel[gpu]'"
    ),
}
_LONGEST_QUOTE = 300


def machine_fault(said: str) -> UnavailableError | None:
    """The error for what a library said, if that is about this machine."""
    for pattern, cause in _FAULTS.items():
        for line in said.splitlines():
            if re.search(pattern, line, re.IGNORECASE):
                return UnavailableError(f"{cause} ({line.strip()[-_LONGEST_QUOTE:]})")
    return None


def memory_fault(said: str) -> UnavailableError | None:
    """As `machine_fault`, for the words of any code, of which only those about memory are plain."""
    return machine_fault(said) if re.search(_NO_MEMORY, said, re.IGNORECASE) else None
