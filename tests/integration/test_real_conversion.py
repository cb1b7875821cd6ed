"""These run when YOLODATA_DATASETS names the directory of public datasets that docs/benchmarks.md lists."""

import numpy as np
import pytest

import yolodata
from yolodata.transforms.encode import summarize_targets

COUNTS = {"bccd": (364, 4888, 4886), "raccoon": (200, 217, 217), "voc100": (100, 273, 273), "cars": (884, 6315, 6315),
          "cells": (356, 641, 641), "vott": (36, 41, 41), "drinks": (4, 4, 4)}  # fmt: skip
MEAN_IOUS = {"bccd": 0.8835, "raccoon": 0.8475, "cars": 0.7290}


@pytest.mark.parametrize("name", COUNTS)
def test_converts_fits_and_encodes(datasets, name):
    result = yolodata.convert(datasets / name)
    manifest = result.manifest
    assert (len(manifest), result.boxes_read, result.boxes_kept) == COUNTS[name]
    assert manifest.has_image.all()
    anchors = yolodata.fit_anchors(manifest, split="all", seed=3)
    assert yolodata.judge_anchors(manifest, anchors, "all").fitted.mean_iou >= MEAN_IOUS.get(name, 0.65)
    for anchor_set in (anchors, yolodata.Anchors.default()):
        assert summarize_targets(manifest.with_anchors(anchor_set)).unplaced == 0


def test_official_files_have_no_problems(datasets):
    manifest = yolodata.convert(datasets / "voc100").manifest
    assert (manifest.boxes.difficult.sum(), yolodata.check_manifest(manifest).problems) == (38, [])


@pytest.mark.parametrize(
    ("name", "num_boxes_read", "num_boxes_kept", "split_sizes"),
    [("aquarium", 4817, 4815, [448, 127, 63]), ("visdrone", 11_556, 11_556, [151, 50])],
)
def test_other_formats_convert_with_their_splits(datasets, name, num_boxes_read, num_boxes_kept, split_sizes):
    result = yolodata.convert(datasets / name)
    assert (result.boxes_read, result.boxes_kept) == (num_boxes_read, num_boxes_kept)
    assert np.bincount(result.manifest.splits).tolist() == split_sizes


def test_several_formats_of_one_dataset_give_each_image_once(datasets):
    manifest = yolodata.convert([datasets / "formats", datasets / "voc100/JPEGImages"]).manifest
    assert (len(manifest), len(manifest.boxes)) == (100, 273)
    assert manifest.has_image.all()
