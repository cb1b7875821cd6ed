from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.builders import CAT, encode_image, make_image
from tests.scenes import convert_images, list_stems, make_scene, set_column
from yolodata.analysis.duplicates import find_duplicates

DOG = ("dog", 100, 100, 150, 150)


@pytest.mark.parametrize("make_source", [make_image, make_scene])
def test_resaved_and_resized_copies_are_duplicates(make_source):
    images = {}
    for seed in range(6):
        source = make_source(seed, (320, 240))
        images |= {
            f"{seed}a": source,
            f"{seed}b": encode_image(source, quality=35),
            f"{seed}c": source.resize((171, 128)),
        }
        images[f"{seed}d"] = source.crop((6, 0, 320, 236))
    assert find_duplicates(convert_images(images)).groups == np.arange(24).reshape(6, 4)[:, :3].tolist()


@pytest.mark.parametrize(("side", "contrast"), [(5, 90), (24, 12)])
def test_frames_that_differ_inside_a_box_are_not_duplicates(side, contrast):
    background, images, objects = np.asarray(make_image(0, (1280, 720))) // 2, {}, {}
    for index in range(5):
        x, pixels = 100 + 200 * index, background.copy()
        pixels[300 : 300 + side, x : x + side] += contrast
        images[f"{index}"], objects[f"{index}"] = Image.fromarray(pixels), [("defect", x, 300, x + side, 300 + side)]
    images["copy"], objects["copy"] = encode_image(images["0"], quality=60), objects["0"]
    assert find_duplicates(convert_images(images, objects)).groups == [[0, 5]]


def test_slow_fade_is_not_one_chain_of_duplicates():
    first, last = make_scene(0), make_scene(1)
    manifest = convert_images({f"{index:02}": Image.blend(first, last, index / 200) for index in range(40)})
    duplicates = find_duplicates(manifest)
    assert duplicates.drop_mask.any()
    assert np.abs(duplicates.kept_row - np.arange(40)).max() < 20


def test_low_contrast_textures_are_not_duplicates():
    rng = np.random.default_rng(0)
    textures = [Image.fromarray(rng.normal(128, 4, (50, 50)).astype(np.uint8)).resize((200, 200)) for _ in range(12)]
    assert find_duplicates(convert_images(dict(enumerate(textures)))).groups == []


@pytest.mark.parametrize(
    ("objects", "sources", "expected_kept", "is_conflict"),
    [
        ({}, {}, ["b"], False),
        ({"train/a": [CAT, DOG]}, {}, ["a"], True),
        ({"test/b": [CAT, DOG]}, {"b": "predicted"}, ["a"], False),
        ({"test/b": [CAT, DOG]}, {"a": "edited"}, ["a"], True),
        ({"test/b": [DOG]}, {}, ["a", "b"], True),
    ],
)
def test_better_labeled_copy_is_kept(objects, sources, expected_kept, is_conflict):
    manifest = convert_images({"train/a": make_scene(0), "test/b": encode_image(make_scene(0), quality=60)}, objects)
    duplicates = find_duplicates(set_column(manifest, "label_source", sources))
    assert sorted(list_stems(manifest, np.flatnonzero(~duplicates.drop_mask))) == expected_kept
    assert bool(duplicates.conflicting) == is_conflict


def test_many_exact_copies_form_one_group():
    data = encode_image(make_scene(0))
    manifest = convert_images({f"{index:03}": data for index in range(300)} | {"x": make_scene(1), "y": make_scene(2)})
    Path("data/y.jpg").unlink()
    duplicates = find_duplicates(manifest)
    assert duplicates.groups == [list(range(300))]
    assert np.flatnonzero(~duplicates.drop_mask).tolist() == [0, 300, 301]
    assert np.flatnonzero(duplicates.unreadable).tolist() == [301]
