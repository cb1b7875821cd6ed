"""Decodes head outputs into boxes and scores."""

import torch
from torch import Tensor, nn

from yolov3.models.spec import ModelSpec

_MAX_LOG_SIZE = 10.0


class Decoder(nn.Module):
    """Flattens the head outputs to one row per anchor, in the order of `Grids.get_flat_indices`, and decodes them."""

    anchors: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.strides, self.num_values, self.scale_xy = spec.strides, 5 + len(spec.classes), spec.scale_xy
        self.register_buffer("anchors", torch.from_numpy(spec.grids().anchors))

    def flatten_logits(self, head_outputs: list[Tensor]) -> Tensor:
        """Return (batch, anchors, 5 + classes)."""
        heads = [output.permute(0, 2, 3, 1).reshape(output.shape[0], -1, self.num_values) for output in head_outputs]
        return torch.cat(heads, dim=1)

    def build_priors(self, head_outputs: list[Tensor]) -> Tensor:
        """Return (anchors, 5): column, row, stride, and anchor width and height in input pixels."""
        heads = []
        for output, stride, anchors in zip(head_outputs, self.strides, self.anchors.unbind(), strict=True):
            rows, columns = (torch.arange(side, device=output.device, dtype=torch.float32) for side in output.shape[2:])
            parts = (columns[:, None], rows[:, None, None], anchors[:, 0] * 0 + stride, anchors[:, 0], anchors[:, 1])
            heads.append(torch.stack(torch.broadcast_tensors(*parts), dim=-1).reshape(-1, 5))
        return torch.cat(heads)

    def decode_boxes(self, logits: Tensor, priors: Tensor) -> Tensor:
        """Return x1, y1, x2, y2 in input pixels (..., 4), from `logits` (..., at least 4) and `priors` (..., 5)."""
        center = logits[..., :2].sigmoid()
        if self.scale_xy != 1:
            center = center * self.scale_xy - (self.scale_xy - 1) / 2
        return decode_offsets(center, logits[..., 2:4], priors)

    def forward(self, head_outputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return boxes (batch, anchors, 4), and objectness times class probability (batch, anchors, classes)."""
        logits = self.flatten_logits(head_outputs).float()
        scores = logits[..., 4:5].sigmoid() * logits[..., 5:].sigmoid()
        return self.decode_boxes(logits, self.build_priors(head_outputs)), scores


def decode_offsets(center: Tensor, log_size: Tensor, priors: Tensor) -> Tensor:
    """Return x1, y1, x2, y2 in input pixels, from a `center` in cell units (..., 2) and log(size / anchor) (..., 2)."""
    pixel_center = (center + priors[..., :2]) * priors[..., 2:3]
    half_size = log_size.clamp(max=_MAX_LOG_SIZE).exp() * (priors[..., 3:] / 2)
    return torch.cat([pixel_center - half_size, pixel_center + half_size], dim=-1)
