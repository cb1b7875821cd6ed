import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from benchmarks import planted_copies
from tests.builders import encode_image, make_image
from tests.scenes import convert_images, list_stems, make_pan, make_scene
from yolodata.analysis.groups import compute_group_indices
from yolodata.analysis.overlap import find_relations, match_reference_images, read_stored_relations
from yolodata.analysis.similarity import cache
from yolodata.analysis.similarity.candidates import rank_candidates
from yolodata.analysis.similarity.features import MIRROR_MASK

CACHE_PATH = Path(".yolodata/overlap.sqlite")


def make_mirrored_pairs(seeds):
    images = {f"{seed:02}a": make_scene(seed) for seed in seeds}
    return images | {f"{seed:02}b": ImageOps.mirror(make_scene(seed)) for seed in seeds}


def record_stage_totals(manifest):
    totals = {}
    find_relations(manifest, lambda stage, done, total: totals.setdefault(stage, total))
    return totals


def test_transformed_copies_overlap_and_are_not_duplicates():
    rng, images = np.random.default_rng(0), {}
    for seed, transform in enumerate(planted_copies.TRANSFORMS * 2):
        source = make_scene(seed, (320, 240))
        images |= {f"{seed:02}a": source, f"{seed:02}b": transform(source, rng)}
    relations = find_relations(convert_images(images))
    assert relations.overlaps == np.arange(32).reshape(16, 2).tolist()
    assert relations.duplicates == []


def test_smooth_images_overlap_their_mirror_images():
    images = {f"{seed}a": make_image(seed) for seed in range(8)}
    images |= {f"{seed}b": ImageOps.flip(make_image(seed)).resize((200, 200)) for seed in range(8)}
    assert find_relations(convert_images(images)).overlaps == np.arange(16).reshape(8, 2).tolist()


def test_shared_overlays_neither_join_nor_hide_scenes():
    rng = np.random.default_rng(0)
    scenes = {f"{seed:02}": make_scene(seed) for seed in range(16)} | {"copy": make_scene(0).crop((25, 10, 240, 180))}
    manifest = convert_images({stem: planted_copies.add_overlays(scene, rng) for stem, scene in scenes.items()})
    assert find_relations(manifest).overlaps == [[0, 16]]


@pytest.mark.parametrize("make_background", [make_scene, lambda seed: Image.new("RGB", (240, 180), "white")])
def test_one_object_in_different_photos_is_no_overlap(make_background):
    card, images = make_scene(99, (60, 84)).convert("RGBA"), {}
    for seed in range(6):
        rotated = card.rotate(25 + 55 * seed, Image.Resampling.BILINEAR, expand=True)
        images[seed] = make_background(seed)
        images[seed].paste(rotated, (10 + 22 * seed, 10 + 50 * (seed % 2)), rotated)
    assert find_relations(convert_images(images)).overlaps == []


def test_pan_with_shuffled_names_is_one_group():
    names = np.random.default_rng(0).permutation(45)
    frames = [*make_pan(0, 40), *(make_scene(seed, (160, 120)) for seed in range(1, 6))]
    manifest = convert_images({f"{name:02}": frame for name, frame in zip(names, frames, strict=True)})
    assert find_relations(manifest).overlaps == [sorted(names[:40])]


def test_tiny_thin_and_blank_images_match_nothing():
    sizes = [(1, 1), (900, 2), (3, 700), (33, 33), (100, 80)]
    images = {index: Image.new("RGB", size, (50 * index, 0, 0)) for index, size in enumerate(sizes)}
    manifest = convert_images(images, {index: [] for index in images})
    assert compute_group_indices(manifest).tolist() == list(range(len(sizes)))


def test_candidates_include_the_brute_force_nearest_image():
    rng = np.random.default_rng(0)
    descriptors = rng.integers(1, 2**64, (400, 32), np.uint64)
    noise = np.bitwise_or.reduce(np.uint64(1) << rng.integers(64, size=(200, 32, 5)).astype(np.uint64), axis=2)
    descriptors[200:] = descriptors[:200] ^ noise
    descriptors[300:] ^= MIRROR_MASK
    pairs, _ = rank_candidates(descriptors, np.arange(400), 16, lambda _: False)
    assert pairs.tolist() == [[image, (image + 200) % 400] for image in range(400)]


def test_only_new_images_are_decoded_and_compared():
    manifest = convert_images(make_mirrored_pairs(range(5)))
    assert read_stored_relations(manifest) is None
    assert record_stage_totals(manifest)["Decoding images"] == 10
    assert record_stage_totals(manifest) == {}
    os.utime("data/00a.jpg", (0, 0))
    assert record_stage_totals(manifest) == {"Reading images": 1}

    manifest = convert_images({"new": make_scene(4).crop((30, 20, 240, 180))})
    assert not read_stored_relations(manifest).is_complete
    assert record_stage_totals(manifest)["Decoding images"] == 1
    stored = read_stored_relations(manifest)
    assert stored.is_complete
    assert stored.overlaps == [[0, 1], [2, 3], [4, 5], [6, 7], [8, 9, 10]]


def test_changed_image_leaves_its_group():
    manifest = convert_images(make_mirrored_pairs(range(2)))
    find_relations(manifest)
    Path("data/00b.jpg").write_bytes(encode_image(make_scene(7)))
    assert find_relations(manifest).overlaps == [[2, 3]]


def test_removing_frames_reconnects_or_divides_a_group():
    manifest = convert_images({f"{index:02}": frame for index, frame in enumerate(make_pan(0, 30, step=20))})
    find_relations(manifest)
    indices = np.arange(30)
    subset = manifest.where((indices % 2 == 0) & ((indices < 10) | (indices >= 20)))
    assert find_relations(subset).overlaps == np.arange(10).reshape(2, 5).tolist()


@pytest.mark.parametrize("obstacle", ["corrupt file", "no directory"])
def test_unusable_cache_does_not_fail_the_search(obstacle):
    manifest = convert_images(make_mirrored_pairs([0]))
    shutil.rmtree(CACHE_PATH.parent, ignore_errors=True)
    path = CACHE_PATH if obstacle == "corrupt file" else CACHE_PATH.parent
    path.parent.mkdir(exist_ok=True)
    path.write_text("not a database" * 100)
    assert find_relations(manifest).overlaps == [[0, 1]]


def test_cache_evicts_images_that_are_no_longer_used(monkeypatch):
    find_relations(convert_images(make_mirrored_pairs([0])))
    monkeypatch.setattr(cache, "_get_day", lambda: 10**6)
    find_relations(convert_images({"new": make_scene(1)}).where(np.array([False, True, True])))
    with closing(sqlite3.connect(CACHE_PATH)) as connection:
        assert connection.execute("SELECT count(*) FROM features").fetchone() == (2,)


def test_search_restores_the_opencv_thread_count():
    expected = cv2.getNumThreads()
    find_relations(convert_images(make_mirrored_pairs([0])))
    assert cv2.getNumThreads() == expected


def test_reference_images_match_directly_and_not_through_others():
    frames = make_pan(0, 12, step=30)
    manifest = convert_images({"copy": encode_image(frames[0], quality=50), "near": frames[1], "far": frames[11]} | {
        f"reference{index}": frames[index] for index in (0, 2, 4)
    })  # fmt: skip
    is_reference = np.char.startswith(list_stems(manifest), "reference")
    references = [*map(manifest.image_file, np.flatnonzero(is_reference)), Path("missing.jpg")]
    queries = manifest.where(~is_reference)
    matches = match_reference_images(queries, references)
    assert list_stems(queries, np.flatnonzero(matches.is_duplicate)) == ["copy"]
    assert list_stems(queries, np.flatnonzero(matches.is_overlapping)) == ["copy", "near"]
