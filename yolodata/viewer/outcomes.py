"""A detector's predictions matched to the current labels, for any confidence threshold."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from yolodata.core.arrays import Bools, Floats, Ints, get_row_offsets
from yolodata.evaluation.matching import FALSE_POSITIVE, IGNORED, TRUE_POSITIVE, compute_outcomes
from yolodata.structures.manifest import Manifest
from yolodata.structures.predictions import PredictionSet

OUTCOME_NAMES = {TRUE_POSITIVE: "tp", FALSE_POSITIVE: "fp", IGNORED: "ignored"}
_MATCH_CHUNK_IMAGES = 4096


class PredictionOutcomes:
    """Matching is by descending score, so a threshold only hides predictions and never changes an outcome.

    Images are matched on first use and again after an edit, so the first screen does not wait for all of them.
    """

    def __init__(self, prediction_set: PredictionSet, manifest: Manifest) -> None:
        self.predictions = prediction_set.predictions
        self.scored_mask = _get_scored_mask(prediction_set, manifest)
        """(images,) the rows that the detector processed."""
        self.outcome = np.zeros(len(self.predictions.score), np.int8)
        """(predictions,) a key of OUTCOME_NAMES. Valid for the images that have been matched."""
        self._manifest = manifest
        self._offsets = get_row_offsets(self.predictions.image, len(manifest))
        # Relative to the image's first box, so that it stays valid when another image gains or loses boxes.
        self._matched_index = np.full(len(self.outcome), -1, np.int32)
        self._matched_mask = np.zeros(len(manifest), bool)

    def get_slice(self, row: int) -> slice:
        return slice(self._offsets[row], self._offsets[row + 1])

    def invalidate_rows(self, manifest: Manifest, rows: list[int]) -> None:
        """Adopt `manifest`, which differs from the previous one only in the boxes of `rows`."""
        self._manifest = manifest
        self._matched_mask[rows] = False
        vars(self).pop("match_scores", None)

    def match_next_chunk(self) -> bool:
        """Match some of the images that are not yet matched. Return False if there were none."""
        start = int(self._matched_mask.argmin())
        unmatched_offsets = np.flatnonzero(~self._matched_mask[start : start + _MATCH_CHUNK_IMAGES])
        if len(unmatched_offsets):
            self._match_range(start, start + int(unmatched_offsets[-1]) + 1)
        return len(unmatched_offsets) > 0

    def match_all(self) -> None:
        while self.match_next_chunk():
            pass

    def get_match_scores(self, row: int) -> Floats:
        """Return the score of the prediction that matches each box of `row`, or -inf, and update `outcome` there."""
        if not self._matched_mask[row]:
            self._match_range(row, row + 1)
        box_slice, prediction_slice = self._manifest.get_box_slice(row), self.get_slice(row)
        indices = self._matched_index[prediction_slice]
        scores = np.full(box_slice.stop - box_slice.start, -np.inf)
        scores[indices[indices >= 0]] = self.predictions.score[prediction_slice][indices >= 0]
        return scores

    @cached_property
    def match_scores(self) -> Floats:
        """(boxes,) `get_match_scores` of every row."""
        self.match_all()
        matched = np.flatnonzero(self._matched_index >= 0)
        box_indices = self._manifest.box_offsets[self.predictions.image[matched]] + self._matched_index[matched]
        scores = np.full(len(self._manifest.boxes), -np.inf, self.predictions.score.dtype)
        scores[box_indices] = self.predictions.score[matched]
        return scores

    def get_miss_mask(self, confidence: float) -> Bools:
        """Return a mask (boxes,) of the labels that no prediction with a score of at least `confidence` matches."""
        boxes = self._manifest.boxes
        mask: Bools = (self.match_scores < confidence) & ~boxes.crowd & ~boxes.difficult
        return mask & self.scored_mask[boxes.image]

    def get_outcome_mask(self, name: str, confidence: float) -> Bools:
        """Return a mask (predictions,) of those with the outcome `name` and a score of at least `confidence`."""
        self.match_all()
        code = next(code for code, code_name in OUTCOME_NAMES.items() if code_name == name)
        mask: Bools = (self.outcome == code) & (self.predictions.score >= confidence)
        return mask

    def _match_range(self, start: int, stop: int) -> None:
        box_offsets: Ints = self._manifest.box_offsets
        boxes = self._manifest.boxes.get_range(box_offsets[start], box_offsets[stop])
        prediction_slice = slice(self._offsets[start], self._offsets[stop])
        predictions = self.predictions[prediction_slice]
        first_row = np.int32(start)
        outcomes = compute_outcomes(
            replace(predictions, image=predictions.image - first_row), replace(boxes, image=boxes.image - first_row)
        )
        index_in_image = outcomes.matched_box + box_offsets[start] - box_offsets[predictions.image]
        self.outcome[prediction_slice] = outcomes.detection
        self._matched_index[prediction_slice] = np.where(outcomes.matched_box >= 0, index_in_image, -1)
        self._matched_mask[start:stop] = True


def _get_scored_mask(prediction_set: PredictionSet, manifest: Manifest) -> Bools:
    """Formats such as COCO results omit images with no detections, so a split that is mostly listed counts in full."""
    listed_mask = prediction_set.listed_mask
    if prediction_set.is_exhaustive:
        return listed_mask
    split_codes = manifest.splits + 1
    is_split_scored = 2 * np.bincount(split_codes, listed_mask) > np.bincount(split_codes)
    mask: Bools = listed_mask | is_split_scored[split_codes]
    return mask
