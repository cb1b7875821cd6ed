"""Makes layers that pool over the whole input, such as squeeze-excitation, use the same statistics in every tile."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from yolov3.inference.engines.base import Engine

_PreHook = Callable[[nn.Module, tuple[Tensor, ...]], tuple[Tensor] | None]


@contextmanager
def fix_pooled_statistics(engine: Engine, sample_patches: Callable[[], Tensor]) -> Iterator[None]:
    """Within the context, replace each globally pooled value in `engine`'s model by an estimate for the whole image.

    Args:
        engine: An engine without a torch model, or whose model has no global pooling, is left unchanged.
        sample_patches: Returns evenly spread patches of the image, uint8 (patches, height, width, 3). They run as one
            batch, in which each pooled value is averaged over all patches before the next layer uses it.
    """
    statistics: dict[nn.Module, Tensor] = {}

    def record_mean(module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor] | None:
        if inputs[0].shape[2:].numel() > 1:
            return None
        statistics[module] = inputs[0].mean(0, keepdim=True)
        return (statistics[module].expand_as(inputs[0]),)

    modules = engine.model.modules() if engine.model else ()
    with _register_pre_hooks([module for module in modules if isinstance(module, nn.Conv2d | nn.Linear)], record_mean):
        engine.run_eagerly(torch.zeros(1, 64, 64, 3, dtype=torch.uint8))  # Finds the layers with pooled inputs.
        if statistics:
            engine.run_eagerly(sample_patches())
    with _register_pre_hooks(list(statistics), lambda module, _: (statistics[module],)):
        yield


@contextmanager
def _register_pre_hooks(modules: list[nn.Module], hook: _PreHook) -> Iterator[None]:
    with ExitStack() as stack:
        for module in modules:
            stack.enter_context(module.register_forward_pre_hook(hook))
        yield
