"""AdamW and Muon over the parameter groups of a model, behind one optimizer interface."""

from typing import Any

import torch
from torch import Tensor

from yolov3.config import Recipe
from yolov3.device import get_amp_dtype
from yolov3.models.yolo import YoloV3
from yolov3.training.muon import Muon

_ADAMW_BETAS = (0.9, 0.99)


class CombinedOptimizer:
    """Muon for `muon_parameters` and AdamW for the rest. `GradScaler` sees one optimizer, so both skip the same steps.

    Args:
        model: The model, on its device and with its frozen layers frozen.
        recipe: Supplies the base learning rates and the weight decay.
        muon_parameters: The kernels that Muon updates. May be empty.
        pretrained: Whether `recipe.backbone_rate` applies.
        capturable: Keep the learning rates in a tensor, as a CUDA graph needs.
    """

    _step_supports_amp_scaling = True
    """Makes `GradScaler` set `found_inf` for the duration of `step`, instead of reading it on the host."""

    def __init__(
        self, model: YoloV3, recipe: Recipe, muon_parameters: set[Tensor], *, pretrained: bool, capturable: bool
    ) -> None:
        adamw_groups, muon_groups = [], []
        for module, lr_scale in ((model.backbone, recipe.backbone_rate if pretrained else 1), (model.heads, 1)):
            base_lr = recipe.learning_rate * lr_scale
            trainable = [parameter for parameter in module.parameters() if parameter.requires_grad]
            adamw_parameters = [parameter for parameter in trainable if parameter not in muon_parameters]
            adamw_groups += [
                _make_group([p for p in adamw_parameters if p.ndim > 1], base_lr, recipe.weight_decay),
                _make_group([p for p in adamw_parameters if p.ndim <= 1], base_lr, 0.0),
            ]
            kernels = [parameter for parameter in trainable if parameter in muon_parameters]
            muon_groups += [_make_group(kernels, base_lr * recipe.muon_rate, recipe.weight_decay)] if kernels else []

        device = model.mean.device
        self._adamw = torch.optim.AdamW(adamw_groups, betas=_ADAMW_BETAS, fused=True, capturable=capturable)
        self._optimizers: list[torch.optim.Optimizer] = [self._adamw]
        if muon_groups:
            dtype = torch.bfloat16 if get_amp_dtype(device) == torch.bfloat16 else torch.float32
            use_cholesky = device.type == "cpu" and dtype == torch.float32 and not capturable
            self._optimizers.append(Muon(muon_groups, dtype, use_cholesky=use_cholesky))
        self.param_groups = [group for optimizer in self._optimizers for group in optimizer.param_groups]
        self._lr_tensors: tuple[Tensor, Tensor] | None = None
        if capturable:
            base_lrs = torch.tensor([group["base_lr"] for group in self.param_groups], device=device)
            self._lr_tensors = (base_lrs, base_lrs.clone())
            for group, learning_rate in zip(self.param_groups, self._lr_tensors[1], strict=True):
                group["lr"] = learning_rate

    def set_lr_factor(self, factor: float) -> None:
        """Set each group's learning rate to `factor` times its base rate."""
        if self._lr_tensors:
            base_lrs, learning_rates = self._lr_tensors
            torch.mul(base_lrs, factor, out=learning_rates)
            return
        for group in self.param_groups:
            group["lr"] = group["base_lr"] * factor

    def step(self) -> None:
        """Update the parameters, unless `GradScaler` found a non-finite gradient."""
        for optimizer in self._optimizers:
            optimizer.found_inf = getattr(self, "found_inf", None)  # type: ignore[attr-defined]
            optimizer.step()

    def zero_grad(self) -> None:
        """Release the gradients."""
        for optimizer in self._optimizers:
            optimizer.zero_grad()

    def state_dict(self) -> dict[str, Tensor]:
        """Return the state tensors, keyed `PARAMETER_INDEX/NAME`."""
        return {
            f"{index}/{name}": tensor
            for index, (optimizer, parameter) in enumerate(self._list_parameters())
            for name, tensor in optimizer.state.get(parameter, {}).items()
        }

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Copy in the result of `state_dict`."""
        for index, (optimizer, parameter) in enumerate(self._list_parameters()):
            if optimizer is self._adamw and f"{index}/step" in state:
                # The fused kernel ignores strides, so each moment needs its parameter's memory layout.
                moments = {name: torch.empty_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
                optimizer.state[parameter] = {"step": parameter.new_zeros(()), **moments}
            for name, tensor in optimizer.state.get(parameter, {}).items():
                tensor.copy_(state[f"{index}/{name}"])

    def _list_parameters(self) -> list[tuple[torch.optim.Optimizer, Tensor]]:
        return [
            (optimizer, parameter)
            for optimizer in self._optimizers
            for group in optimizer.param_groups
            for parameter in group["params"]
        ]


def _make_group(parameters: list[Any], base_lr: float, weight_decay: float) -> dict[str, Any]:
    return {"params": parameters, "base_lr": base_lr, "lr": base_lr, "weight_decay": weight_decay}
