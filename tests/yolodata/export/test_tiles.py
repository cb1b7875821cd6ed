from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import yolodata
from tests.builders import (
    convert_files,
    encode_image,
    make_boxes,
    make_labels_only_manifest,
    make_random_boxes,
    make_voc_xml,
    run_cli,
)
from yolodata.export.tiles import MIN_VISIBLE_FRACTION, get_tile_starts, tile_manifest


@given(st.integers(1, 5000), st.integers(32, 700), st.floats(0, 0.75))
def test_tiles_cover_the_image_with_the_requested_overlap(length, tile_size, overlap):
    starts = get_tile_starts(length, tile_size, overlap)
    assert starts[0] == 0
    assert starts[-1] == max(0, length - tile_size)
    assert (np.diff(starts) > 0).all()
    assert (tile_size - np.diff(starts) >= tile_size * overlap).all()


@pytest.mark.parametrize("overlap", [0, 0.2])
def test_tile_boxes_match_a_loop_over_every_pair(overlap):
    xyxy = make_random_boxes(np.random.default_rng(0), 60).round()
    source_boxes = make_boxes(xyxy, label=np.arange(60), image=np.arange(60) // 30 * 2)
    tiles = tile_manifest(make_labels_only_manifest(source_boxes, map(str, range(60))), 128, overlap)
    boxes, whole_labels = tiles.manifest.boxes, set()
    for tile, (row, origin) in enumerate(zip(tiles.source_rows, np.tile(tiles.origins, 2), strict=True)):
        expected = []
        for label in np.flatnonzero(source_boxes.image == row):
            clipped = (xyxy[label] - origin).clip(0, 128)
            if fraction := np.prod(clipped[2:] - clipped[:2]) / np.prod(xyxy[label, 2:] - xyxy[label, :2]):
                expected.append((label, clipped.tolist(), fraction < 1))
                whole_labels |= {label} if fraction == 1 else set()
                if fraction >= MIN_VISIBLE_FRACTION:
                    assert not boxes.crowd[(boxes.image == tile) & (boxes.label == label)].any()
        actual = boxes.where(boxes.image == tile)
        assert list(zip(actual.label, actual.xyxy.tolist(), actual.truncated, strict=True)) == expected
    assert set(boxes.label[~boxes.crowd]) == set(range(60))
    assert tiles.cut_object_count == 60 - len(whole_labels)


def test_sliver_at_a_seam_is_a_crowd_region():
    manifest = make_labels_only_manifest(make_boxes([[60, 10, 104, 50]]), side=200)
    boxes = tile_manifest(manifest, 100, 0).manifest.boxes
    assert boxes.xyxy.tolist() == [[60, 10, 100, 50], [0, 10, 4, 50]]
    assert boxes.crowd.tolist() == [False, True]


def test_exported_tiles_show_their_boxes_and_keep_the_split_of_their_image():
    image = Image.new("L", (300, 90))
    image.paste(255, box := (100, 20, 150, 60))
    files = {f"{split}/{split}.xml": make_voc_xml(("cat", *box), size=image.size) for split in ("train", "val")}
    convert_files(
        files | {"train/train.png": encode_image(image, "PNG"), "val/val.jpg": encode_image(image, orientation=6)}
    )
    summary = run_cli("yolodata", "export", "--to", "coco", "--tile", 128, "-o", "out", "--json").json
    tiles = yolodata.convert("out", "tiles.parquet").manifest
    assert (summary["images"], summary["source_images"], len(tiles)) == (6, 2, 6)
    for row, path in enumerate(tiles.paths):
        assert Path(path).name.startswith(("train", "val")[tiles.splits[row]])
        object_box = Image.open(path).convert("L").point(lambda value: 255 * (value > 127)).getbbox()
        assert tiles.boxes.xyxy[tiles.get_box_slice(row)].tolist() == ([list(object_box)] if object_box else [])
