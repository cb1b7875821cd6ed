"""Device selection, and the precision and process settings that suit each device."""

import ctypes
import platform
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from yolodata.core.errors import UsageError, YoloError

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def select_device(
    name: str | None = None, on_fallback: Callable[[str], None] = warnings.warn, *, default_index: int = 0
) -> torch.device:
    """Return the device `name`, or by default the first usable one of CUDA, MPS and the CPU.

    Args:
        name: `cpu`, `mps`, `cuda` or `cuda:N`. A named device that is absent or unusable raises an error.
        on_fallback: Receives the cause when the default GPU is present but cannot run a kernel.
        default_index: The CUDA device to use when `name` has no index.
    """
    device_counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    present_types = [device_type for device_type, count in device_counts.items() if count]
    device_type, _, index = (name or present_types[0]).partition(":")
    index = index or str(default_index if device_type == "cuda" else 0)
    if not index.isdecimal() or int(index) >= device_counts.get(device_type, 0):
        missing_name = f"{device_type}:{index}" if index != "0" else device_type
        raise UsageError(f"There is no device '{missing_name}' here. Use one of: {', '.join(present_types)}.")
    device = torch.device(device_type, int(index)) if device_type == "cuda" else torch.device(device_type)
    if device_type == "cpu" or (cause := _find_device_error(device)) is None:
        return device
    problem = f"The GPU ({device}) is unusable: {cause}"
    remedy = f"Update its driver, or install a build of torch that supports it (this is {torch.__version__})."
    if name:
        raise YoloError(f"{problem} {remedy} Or set `device` to cpu.")
    on_fallback(f"{problem} Using the CPU instead. {remedy}")
    return torch.device("cpu")


def _find_device_error(device: torch.device) -> str | None:
    """Run one kernel on `device`. Return the first sentence of its error, or None if it works."""
    try:
        with warnings.catch_warnings(action="ignore"):  # torch warns at length before it raises.
            torch.ones(1, device=device).add_(1).item()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".") + "."
    return None


def get_amp_dtype(device: torch.device) -> torch.dtype:
    """Return the narrowest dtype that `device` computes in natively. Emulated ones are slower than float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else torch.float32


def configure_malloc() -> None:
    """Make glibc keep up to 1 GB of freed memory, instead of returning each large tensor to the kernel.

    This speeds up CPU training and detection. It cannot be undone, so only the commands and loader workers call it.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)


@contextmanager
def scope_training_globals(device: torch.device, seed: int) -> Iterator[None]:
    """Seed the generators of the CPU and of the current CUDA `device`, and enable cuDNN's autotuner, until exit."""
    was_benchmarking = torch.backends.cudnn.benchmark
    with torch.random.fork_rng([device] if device.type == "cuda" else [], device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
            torch.backends.cudnn.benchmark = True
        try:
            yield
        finally:
            torch.backends.cudnn.benchmark = was_benchmarking
