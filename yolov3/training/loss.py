"""The YOLOv3 loss over positive, negative and ignored predictions."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as binary_cross_entropy

from yolov3.config import TrainSettings
from yolov3.data.batches import Batch
from yolov3.models.decoder import Decoder, decode_offsets

_PAPER_IGNORE_IOU = 0.5
_MIN_IOU_TARGET = 0.2
_CPU_CHUNK_PAIRS, _GPU_CHUNK_PAIRS = 2**18, 2**26


def compute_loss(head_outputs: list[Tensor], batch: Batch, decoder: Decoder, settings: TrainSettings) -> Tensor:
    """Compute the loss in float32. No shape depends on a tensor's values, so it causes no host synchronization.

    Args:
        head_outputs: One (batch, anchors * (5 + classes), rows, columns) map of logits per head, coarsest first.
        batch: The targets, on the device of `head_outputs`.
        decoder: The model's decoder.
        settings: Supplies `loss` and the recipe's weights.

    Returns:
        (3,) the box, objectness and class losses, each summed and divided by the batch size.
    """
    logits, priors = decoder.flatten_logits(head_outputs), decoder.build_priors(head_outputs)
    batch_size, num_anchors, num_values = logits.shape
    indices, weights, recipe = batch.positive_indices, batch.positive_weights, settings.recipe
    positive_logits, positive_priors = logits.reshape(-1, num_values)[indices].float(), priors[indices % num_anchors]
    target_boxes = decode_offsets(batch.offsets[:, :2], batch.offsets[:, 2:], positive_priors)

    if settings.loss == "paper":
        box_loss = (_compute_paper_box_loss(positive_logits, target_boxes, batch, decoder.scale_xy) * weights).sum()
        iou_target, ignore_iou, objectness_weight = torch.ones_like(weights), _PAPER_IGNORE_IOU, 1.0
    else:
        ciou_loss = _compute_ciou_loss(decoder.decode_boxes(positive_logits, positive_priors), target_boxes)
        box_loss = recipe.box_weight * (ciou_loss * weights).sum()
        # Objectness predicts the box's quality, so that NMS keeps the best of several positives.
        iou_target, ignore_iou = (1 - ciou_loss.detach()).clamp(_MIN_IOU_TARGET), recipe.ignore_iou
        objectness_weight = recipe.objectness_weight

    with torch.no_grad():
        boxes = decoder.decode_boxes(logits[..., :4].float(), priors)
        ignore_mask = compute_ignore_mask(boxes, batch.gt_boxes, ignore_iou) | batch.crowd_mask
        valid_mask = (~ignore_mask).flatten().float().index_add_(0, indices, weights).clamp_(max=1)
        objectness_target = torch.zeros_like(valid_mask).index_add_(0, indices, iou_target * weights)
        class_target = torch.zeros_like(positive_logits[:, 5:]).scatter_(1, batch.labels[:, None], 1)
    objectness_logits = logits[..., 4].flatten().float()
    objectness_loss = binary_cross_entropy(objectness_logits, objectness_target, valid_mask, reduction="sum")
    class_loss = binary_cross_entropy(positive_logits[:, 5:], class_target, weights[:, None], reduction="sum")
    losses = [box_loss, objectness_weight * objectness_loss, recipe.class_weight * class_loss]
    return torch.stack(losses) / batch_size


def _compute_paper_box_loss(logits: Tensor, target_boxes: Tensor, batch: Batch, scale_xy: float) -> Tensor:
    input_area = batch.images.shape[1] * batch.images.shape[2]
    size_weight = 2 - (target_boxes[:, 2:] - target_boxes[:, :2]).prod(1) / input_area
    center_target = (batch.offsets[:, :2] + (scale_xy - 1) / 2) / scale_xy  # Fine-tuned weights keep their `scale_xy`.
    center_loss = binary_cross_entropy(logits[:, :2], center_target, reduction="none")
    size_loss = (logits[:, 2:4] - batch.offsets[:, 2:]).square() / 2
    loss: Tensor = size_weight * (center_loss + size_loss).sum(1)
    return loss


def _compute_ciou_loss(boxes: Tensor, gt_boxes: Tensor) -> Tensor:
    """CIoU loss of (n, 4) boxes. torchvision's version indexes with a mask, which causes a host synchronization."""
    size, gt_size = boxes[:, 2:] - boxes[:, :2] + 1e-7, gt_boxes[:, 2:] - gt_boxes[:, :2] + 1e-7
    overlap = (torch.minimum(boxes[:, 2:], gt_boxes[:, 2:]) - torch.maximum(boxes[:, :2], gt_boxes[:, :2])).clamp(0)
    intersection = overlap[:, 0] * overlap[:, 1]
    iou = intersection / (size[:, 0] * size[:, 1] + gt_size[:, 0] * gt_size[:, 1] - intersection)
    enclosing_size = torch.maximum(boxes[:, 2:], gt_boxes[:, 2:]) - torch.minimum(boxes[:, :2], gt_boxes[:, :2])
    center_offset = (boxes[:, :2] + boxes[:, 2:] - gt_boxes[:, :2] - gt_boxes[:, 2:]) / 2
    aspect_error = (2 / torch.pi * (torch.atan2(*gt_size.unbind(1)) - torch.atan2(*size.unbind(1)))).square()
    alpha = (aspect_error / (1 - iou + aspect_error + 1e-7)).detach()
    loss: Tensor = (
        1 - iou + center_offset.square().sum(1) / (enclosing_size.square().sum(1) + 1e-7) + alpha * aspect_error
    )
    return loss


def compute_ignore_mask(boxes: Tensor, gt_boxes: Tensor, min_iou: float) -> Tensor:
    """Mark the `boxes` (batch, anchors, 4) whose IoU with any of `gt_boxes` (batch, n, 4) is above `min_iou`."""
    x1, y1, x2, y2 = boxes.permute(2, 0, 1)[:, :, None].contiguous()
    # IoU > t is equivalent to intersection > t / (1 + t) * (area + gt_area), which needs no division.
    factor = min_iou / (1 + min_iou)
    max_margin = torch.full_like(x1, -torch.inf)
    chunk_size = max(1, (_CPU_CHUNK_PAIRS if boxes.is_cpu else _GPU_CHUNK_PAIRS) // x1.numel())
    for chunk in gt_boxes.split(chunk_size, dim=1):
        left, top, right, bottom = chunk.permute(2, 0, 1)[..., None]
        width = torch.minimum(x2, right).sub_(torch.maximum(x1, left)).clamp_(0)
        height = torch.minimum(y2, bottom).sub_(torch.maximum(y1, top))
        margin = width.mul_(height).sub_(factor * (right - left) * (bottom - top))
        max_margin = torch.maximum(max_margin, margin.amax(1, keepdim=True))
    return max_margin.gt(factor * (x2 - x1) * (y2 - y1))[:, 0]
