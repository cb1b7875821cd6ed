"""One training step: forward pass, loss, backward pass, optimizer and EMA."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from yolov3.config import TrainSettings
from yolov3.data.batches import Batch
from yolov3.data.color import apply_color_jitter
from yolov3.device import get_amp_dtype
from yolov3.models.decoder import Decoder
from yolov3.models.yolo import YoloV3
from yolov3.training.cuda_graph import CudaGraphRunner
from yolov3.training.ema import ModelEma
from yolov3.training.layers import (
    disable_autocast_for_strided_depthwise,
    freeze_depthwise_kernels,
    freeze_early_layers,
    select_muon_parameters,
    trace_backbone,
)
from yolov3.training.loss import compute_loss
from yolov3.training.optimizer import CombinedOptimizer
from yolov3.training.schedule import compute_ema_weight, compute_lr_factor

_MAX_GRADIENT_NORM = 10.0
_INITIAL_FLOAT16_SCALE = 1024.0


class TrainStep:
    """Holds a model on `device` with its optimizer and EMA, and updates them from batches.

    Args:
        model: The model to train, in place.
        settings: Supplies the recipe and the loss.
        device: The training device.
        pretrained: Whether the backbone is pretrained, which freezes its early layers and lowers its learning rate.
        freeze_depthwise: Also freeze the depthwise kernels, which speeds up a CPU.
        capturable: Keep every value that changes between steps in a tensor, so that a CUDA graph can replay `update`.
    """

    def __init__(
        self,
        model: YoloV3,
        settings: TrainSettings,
        device: torch.device,
        *,
        pretrained: bool,
        freeze_depthwise: bool = False,
        capturable: bool = False,
    ) -> None:
        self.settings, self.device, self.step_count = settings, device, 0
        recipe = settings.recipe
        layers = trace_backbone(model)
        self.model: YoloV3 = model.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.ema = ModelEma(model)
        if pretrained:
            freeze_early_layers(layers, recipe.frozen_stride)
        if freeze_depthwise:
            freeze_depthwise_kernels(model)
        if device.type == "cpu":
            disable_autocast_for_strided_depthwise(model)
        self.wrapped_model: Callable[[Tensor], list[Tensor]] = model
        """`model`, or its compiled or distributed wrapper."""
        self.decoder = Decoder(model.spec).to(device)
        self.amp_dtype = get_amp_dtype(device)

        muon_parameters = select_muon_parameters(model, layers) if recipe.optimizer == "muon" else set()
        self.optimizer = CombinedOptimizer(model, recipe, muon_parameters, pretrained=pretrained, capturable=capturable)
        self.scaler = self._create_scaler()
        self._ema_weight: float | Tensor = torch.zeros((), device=device) if capturable else 0.0
        self.graph_runner: CudaGraphRunner | None = None

    def forward(self, model: Callable[[Tensor], list[Tensor]], batch: Batch) -> tuple[list[Tensor], Tensor]:
        """Return the head outputs of `model` on `batch`, and the box, objectness and class losses (3,)."""
        images = apply_color_jitter(batch.images, batch.colors)
        with torch.autocast(self.device.type, self.amp_dtype, enabled=self.amp_dtype != torch.float32):
            head_outputs = model(images)
        return head_outputs, compute_loss(head_outputs, batch, self.decoder, self.settings)

    def step(self, batch: Batch, progress: float) -> Tensor:
        """Train on `batch` at the fraction `progress` of the schedule. Return the losses (3,), on the device."""
        self.optimizer.set_lr_factor(compute_lr_factor(progress, self.step_count, self.settings.recipe.warm_up))
        if isinstance(self._ema_weight, Tensor):
            self._ema_weight.fill_(compute_ema_weight(self.step_count))
        else:
            self._ema_weight = compute_ema_weight(self.step_count)
        losses = self.graph_runner(batch) if self.graph_runner else self.update(batch.to(self.device))
        self.step_count += 1
        return losses

    def update(self, batch: Batch) -> Tensor:
        """Run the device's part of a step on `batch`, with no host synchronization. Return the losses (3,)."""
        self.optimizer.zero_grad()
        _, losses = self.forward(self.wrapped_model, batch)
        self.scaler.scale(losses.sum()).backward()
        self.scaler.unscale_(self.optimizer)  # type: ignore[arg-type]
        nn.utils.clip_grad_norm_(self.model.parameters(), _MAX_GRADIENT_NORM, foreach=self.device.type != "mps")
        self.scaler.step(self.optimizer)  # type: ignore[arg-type]
        self.scaler.update(None if self.amp_dtype == torch.float16 else 1.0)
        self.ema.update(self._ema_weight)
        return losses.detach()

    def enable_cuda_graph(self, on_fallback: Callable[[str], None]) -> None:
        """Replay `update` from CUDA graphs. Needs `capturable`. `on_fallback` receives the cause of a failure."""

        def recover(message: str) -> None:
            self._discard_partial_step()
            on_fallback(message)

        self.graph_runner = CudaGraphRunner(self.update, self.device, recover)

    def compile(self) -> None:
        """Compile `wrapped_model` at its next call. Without Triton or a C compiler, it runs uncompiled."""
        compiled_model: Any = torch.compile(self.wrapped_model, dynamic=False)
        self.wrapped_model = torch._dynamo.config.patch(suppress_errors=True)(compiled_model.__call__)

    def reset_after_oom(self) -> None:
        """Discard the partial results of a step that ran out of memory."""
        self._discard_partial_step()
        if self.graph_runner:
            self.graph_runner.reset()

    def _discard_partial_step(self) -> None:
        self.optimizer.zero_grad()
        self.scaler = self._create_scaler()

    def _create_scaler(self) -> torch.amp.GradScaler:
        """The scaler also detects non-finite gradients on the device, so it is enabled for every dtype."""
        initial_scale = _INITIAL_FLOAT16_SCALE if self.amp_dtype == torch.float16 else 1.0
        return torch.amp.GradScaler(self.device.type, initial_scale, enabled=self.device.type != "mps")

    def state_dict(self) -> dict[str, Tensor]:
        """Return everything that resuming needs besides the EMA weights."""
        return {
            **{f"network/{name}": tensor for name, tensor in self.model.state_dict().items()},
            **{f"optimizer/{name}": tensor for name, tensor in self.optimizer.state_dict().items()},
            "steps": torch.tensor(self.step_count),
            "scale": torch.tensor(self.scaler.get_scale()),
            "random": torch.get_rng_state(),
        }

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Copy in the result of `state_dict`, and restore the CPU generator's state."""
        self.model.load_state_dict({name: state[f"network/{name}"] for name in self.model.state_dict()})
        self.optimizer.load_state_dict({name.removeprefix("optimizer/"): tensor for name, tensor in state.items()})
        if self.scaler.is_enabled():
            self.scaler.load_state_dict(self.scaler.state_dict() | {"scale": float(state["scale"])})
        self.step_count = int(state["steps"])
        torch.set_rng_state(state["random"])
