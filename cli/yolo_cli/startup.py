"""Process-wide set-up for the commands that run a model without training it."""

import ctypes
import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from types import ModuleType
from typing import Any

_M_MMAP_THRESHOLD, _M_MMAP_MAX = -3, -4
_MAX_HEAP_ALLOCATION = 100_000_000
_DYNAMO_UTILS = "torch._dynamo.utils"
_OPTIONAL_ATTENTION_MODULES = ("torch.nn.attention.varlen", "torch.nn.attention.flex_attention")


def prepare_inference() -> None:
    """Configure the allocator, and import torchvision and timm. Call it before anything else imports them."""
    from yolov3.device import configure_malloc

    configure_malloc()
    _map_large_allocations()
    if "torch._dynamo" not in sys.modules:
        # If a later release needs more of the compiler, the import is repeated normally on first use.
        with suppress(ImportError), _hide_compiler():
            import_module("torchvision")
            import_module("timm")


def _map_large_allocations() -> None:
    """Keep the activations of very large inputs out of glibc's heap, where fragmentation doubles their peak size."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for threshold in (2**25, _MAX_HEAP_ALLOCATION):  # Older versions accept at most 32 MiB.
            libc.mallopt(_M_MMAP_THRESHOLD, threshold)
        libc.mallopt(_M_MMAP_MAX, 2**16)


@contextmanager
def _hide_compiler() -> Iterator[None]:
    """Keep torchvision and timm from importing torch's compiler, which takes almost as long as importing torch.

    At import, torchvision takes one function from it, and timm applies `torch.compiler.disable` and probes for optional
    attention kernels. None of that matters in a process that compiles nothing.
    """
    import torch

    def is_compile_supported(device_type: str) -> Any:
        return import_module(_DYNAMO_UTILS).is_compile_supported(device_type)

    def leave_unchanged(function: Callable[..., Any] | None = None, **_: Any) -> Callable[..., Any]:
        return function or leave_unchanged

    dynamo_utils = ModuleType(_DYNAMO_UTILS)
    vars(dynamo_utils)["is_compile_supported"] = is_compile_supported
    placeholders: dict[str, Any] = {name: None for name in _OPTIONAL_ATTENTION_MODULES if name not in sys.modules}
    placeholders[_DYNAMO_UTILS] = dynamo_utils
    disable = torch.compiler.disable
    sys.modules.update(placeholders)
    vars(torch.compiler)["disable"] = leave_unchanged
    try:
        yield
    finally:
        torch.compiler.disable = disable
        for name in placeholders:
            del sys.modules[name]
