"""Duplicates and overlaps in real photographs."""

import csv

import numpy as np
import pytest
from PIL import Image

import yolodata
from benchmarks import planted_copies
from tests.builders import encode_image
from tests.scenes import convert_images, list_stems


def load_voc_images(datasets):
    return [Image.open(path).convert("RGB") for path in sorted((datasets / "voc100").rglob("*.jpg"))]


def test_raccoon_duplicates_are_found_and_never_split(datasets):
    manifest = yolodata.convert(datasets / "raccoon").manifest
    groups = yolodata.check_manifest(manifest).duplicates
    actual = {tuple(sorted(int(stem.split("-")[1]) for stem in list_stems(manifest, rows))) for rows in groups}
    assert actual == {(11, 116), (83, 120), (50, 52, 74), (65, 98), (21, 45)}
    for seed in range(3):
        splits = yolodata.split_manifest(manifest, seed=seed, replace=True).splits
        assert all(len(set(splits[rows])) == 1 for rows in groups)


def test_planted_duplicates_are_found(datasets):
    images = {}
    for index, image in enumerate(load_voc_images(datasets)[:40]):
        images[f"{index:02}a"], images[f"{index:02}b"] = (
            encode_image(image, quality=95),
            encode_image(image, quality=40),
        )
        images[f"{index:02}c"] = image.resize([side * 3 // 5 for side in image.size])
    assert yolodata.check_manifest(convert_images(images)).duplicates == np.arange(120).reshape(40, 3).tolist()


def test_planted_overlaps_are_found_with_no_false_group(datasets):
    rng, images = np.random.default_rng(0), {}
    for index, image in enumerate(load_voc_images(datasets)):
        transform = planted_copies.TRANSFORMS[index % len(planted_copies.TRANSFORMS)]
        images[f"a{index:02}"], images[f"b{index:02}"] = image, transform(image, rng)
    overlaps = yolodata.check_manifest(convert_images(images)).overlaps
    assert [rows for rows in overlaps if rows != [rows[0], rows[0] + 100]] == []
    assert len(overlaps) >= 95


def test_bccd_shifted_views_are_found_and_split_evenly(datasets):
    manifest = yolodata.convert(datasets / "bccd").manifest
    result = yolodata.check_manifest(manifest)
    assert result.duplicates == []
    groups = [set(list_stems(manifest, rows)) for rows in result.overlaps]
    with (datasets / "bccd-overlaps.csv").open() as file:
        expected = [{row["first"], row["second"]} for row in csv.DictReader(file) if float(row["overlap"]) >= 0.5]
    assert expected
    assert [pair for pair in expected if not any(pair <= group for group in groups)] == []
    assert max(map(len, groups)) <= 4

    manifest = yolodata.split_manifest(manifest, 0.2, 0.1, replace=True)
    assert yolodata.check_manifest(manifest).leak_pairs == []
    table = yolodata.compute_statistics(manifest)["classes"]
    fractions = table[["train", "val", "test"]].div(table.boxes, axis=0).to_numpy()
    assert fractions == pytest.approx(np.tile([0.7, 0.2, 0.1], (3, 1)), abs=0.03)
