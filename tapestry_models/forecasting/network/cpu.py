"""CPU configuration for the network: threads, memory allocation and the matrix multiplication backend.

PyTorch's default backend, MKL, does not use AVX-512 on AMD processors, where oneDNN is twice as fast. PyTorch
calls oneDNN only if bfloat16 precision is allowed, and oneDNN uses bfloat16 only on processors with matrix
units.
"""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch

from tapestry_models.forecasting.network.device import get_device, use_single_thread

MAX_THREADS = 4  # Limits contention for the global interpreter lock.


@contextmanager
def use_cpu_kernels() -> Iterator[None]:
    """Use one thread per operation and the fastest matmul backend that keeps float32 precision."""
    _retain_freed_memory()
    with use_single_thread(), _use_matmul_precision("bf16" if _should_use_onednn() else "ieee"):
        yield


@contextmanager
def open_thread_pool() -> Iterator[Executor | None]:
    """Yield an executor with PyTorch's thread count, or None on a GPU or if that count is 1."""
    thread_count = min(torch.get_num_threads(), MAX_THREADS)
    with ThreadPoolExecutor(thread_count, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        yield pool if get_device() == "cpu" and thread_count > 1 else None


def _retain_freed_memory() -> None:
    """Free one large block, which raises glibc's trim threshold so that training steps reuse memory."""
    np.empty(30 * 2**20, np.uint8)


@cache
def _should_use_onednn() -> bool:
    """Return whether this is an AMD AVX-512 CPU on which oneDNN keeps float32 precision."""
    capabilities = torch.cpu.get_capabilities()
    if not (capabilities.get("avx512_f") and "AMD" in capabilities["cpu_name"]):
        return False
    probe = torch.full((64, 64), 1 + 2**-20)
    with _use_matmul_precision("bf16"):
        return torch.equal(probe @ torch.eye(64), probe)


@contextmanager
def _use_matmul_precision(precision: str) -> Iterator[None]:
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    previous, matmul.fp32_precision = matmul.fp32_precision, precision
    try:
        yield
    finally:
        matmul.fp32_precision = previous
