"""Device selection for the network. Importing this module does not import PyTorch."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import RLock

from tapestry_models.errors import TapestryError, resolve_name

DEVICES = ("cpu", "cuda")
_device: ContextVar[str] = ContextVar("device", default="cpu")
_thread_count_lock = RLock()  # PyTorch's thread count is process-wide, so changes to it are serialized.


def get_device() -> str:
    return _device.get()


@contextmanager
def use_device(name: str) -> Iterator[None]:
    """Run fits and forecasts on device `name` within the context."""
    name = resolve_name("device", name, DEVICES)
    if name == "cuda":
        import torch

        if not torch.cuda.is_available():
            raise TapestryError("PyTorch finds no CUDA device. Use the cpu device, or install a CUDA build.")
    token = _device.set(name)
    try:
        yield
    finally:
        _device.reset(token)


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Limit PyTorch to one thread. The order of a reduction, and so its rounding, depends on the count."""
    import torch

    with _thread_count_lock:
        thread_count = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(thread_count)
