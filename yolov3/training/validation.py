"""Loss and AP of the EMA weights on the validation images."""

import numpy as np
import torch

from yolodata.evaluation.matching import DetectionMatcher
from yolodata.structures.predictions import Predictions
from yolov3.checkpoint.metrics import ValidationMetrics
from yolov3.data.batches import BatchDataset
from yolov3.data.loader import build_data_loader
from yolov3.data.samplers import BatchSpec, sample_inference_batches
from yolov3.distributed import DistributedContext
from yolov3.models.postprocess import get_scoring_config, postprocess_detections
from yolov3.training.events import Observer
from yolov3.training.step import TrainStep

_IOU_THRESHOLDS = [percent / 100 for percent in range(50, 100, 5)]


class Validator:
    """Scores a model on `dataset`, which the ranks divide among them.

    Args:
        dataset: The validation images.
        worker_count: The number of loader processes.
        distributed: The ranks.
        is_held_out: False if `dataset` holds the training images.
    """

    def __init__(
        self, dataset: BatchDataset, worker_count: int, distributed: DistributedContext, *, is_held_out: bool
    ) -> None:
        self.dataset, self.distributed, self.is_held_out = dataset, distributed, is_held_out
        self.unreadable: dict[int, str] = {}
        """The error message of each manifest row that could not be decoded."""
        self._batch_specs: list[BatchSpec] = []
        self._loader = build_data_loader(dataset, self._batch_specs, worker_count, distributed.device)

    def run(self, train_step: TrainStep, batch_size: int, observer: Observer) -> tuple[float, ValidationMetrics]:
        """Return the mean loss and the metrics of the EMA model of `train_step`. They are equal on every rank."""
        manifest = self.dataset.manifest
        rank_results = self.distributed.all_gather((*self._predict(train_step, batch_size, observer), self.unreadable))
        rank_predictions, rank_losses, rank_unreadable = zip(*rank_results, strict=True)
        self.unreadable = {row: message for messages in rank_unreadable for row, message in messages.items()}

        gt_boxes = manifest.boxes.where(~np.isin(manifest.boxes.image, list(self.unreadable)))
        matcher = DetectionMatcher(Predictions.concatenate(list(rank_predictions)), gt_boxes)
        ap_by_iou = [matcher.mean_ap(iou_threshold) for iou_threshold in _IOU_THRESHOLDS]
        metrics = ValidationMetrics(
            ap50=ap_by_iou[0],
            ap50_95=float(np.mean(ap_by_iou)),
            threshold=matcher.compute_pooled_curve().find_threshold(),
            image_count=len(manifest) - len(self.unreadable),
            is_held_out=self.is_held_out,
        )
        return sum(rank_losses) / len(manifest), metrics

    @torch.no_grad()
    def _predict(self, train_step: TrainStep, batch_size: int, observer: Observer) -> tuple[Predictions, float]:
        """Return the predictions on this rank's images, and their summed loss."""
        manifest, distributed = self.dataset.manifest, self.distributed
        # Each rank takes every n-th image and no batch is padded, so each image counts once.
        rank_rows = range(distributed.rank, len(manifest), distributed.world_size)
        self._batch_specs[:] = sample_inference_batches(rank_rows, self.dataset.get_inference_batch_size(batch_size))
        postprocess_config, box_voting = get_scoring_config(manifest), self.dataset.spec.box_voting
        predictions, loss_sum = [], 0.0
        for batch_index, (batch_spec, batch) in enumerate(zip(self._batch_specs, self._loader, strict=True)):
            observer.progress("Validating", batch_index, len(self._batch_specs))
            head_outputs, losses = train_step.forward(train_step.ema.model, batch.to(distributed.device))
            loss_sum += float(losses.sum()) * len(batch_spec.rows)
            self.unreadable |= batch.unreadable
            letterboxes = self.dataset.get_letterboxes(batch_spec.rows)
            boxes, scores = train_step.decoder(head_outputs)
            detections = postprocess_detections(boxes, scores, letterboxes, postprocess_config, box_voting)
            predictions += [
                image_detections.in_image(row)
                for row, image_detections in zip(batch_spec.rows, detections, strict=True)
                if row not in self.unreadable
            ]
        return Predictions.concatenate(predictions), loss_sum
