from pathlib import Path

import pytest
from PIL import ImageOps

import yolodata
from tests.builders import (
    CAT,
    encode_image,
    get_problem_codes,
    make_boxes,
    make_image,
    make_labels_only_manifest,
    make_voc_xml,
    run_cli,
    write_files,
)
from tests.scenes import convert_images, make_fixed_camera_frames, make_pan, make_scene, set_column


def list_group_stems(groups):
    return [sorted(Path(path).stem for path in group) for group in groups]


def test_check_reports_duplicates_overlaps_and_the_leaked_fraction():
    images = {f"train/{seed}": make_scene(seed) for seed in range(6)}
    images |= {"test/resaved": encode_image(make_scene(0), quality=35), "test/mirrored": ImageOps.mirror(make_scene(1))}
    convert_images(images | {"test/a": make_scene(6), "test/b": make_scene(7), "val/c": make_scene(8)})
    result = run_cli("yolodata", "check", "--json")
    assert result.code == 1
    assert list_group_stems(result.json["duplicates"]) == [["0", "resaved"]]
    assert list_group_stems(result.json["overlaps"]) == [["1", "mirrored"]]
    assert sorted(list_group_stems(result.json["leak_pairs"])) == [["0", "resaved"], ["1", "mirrored"]]
    assert [problem["code"] for problem in result.json["problems"]] == ["split-leak"] * 2
    assert result.json["train_overlap"] == {
        "val": {"images": 1, "overlapping": 0, "share": 0},
        "test": {"images": 4, "overlapping": 2, "share": 0.5},
    }
    assert "2 of 4 test images (50.0%) overlap a training image" in run_cli("yolodata", "check").out


@pytest.mark.parametrize(
    ("make_frames", "expected"), [(make_fixed_camera_frames, "shared-scene"), (make_pan, "split-leak")]
)
def test_dominant_scene_is_a_warning_and_a_shuffled_video_an_error(make_frames, expected):
    frames = enumerate(make_frames(0, 70))
    result = yolodata.check_manifest(
        convert_images({f"{'train' if i % 5 else 'test'}/{i}": frame for i, frame in frames})
    )
    assert get_problem_codes(result) == [expected]
    assert result.has_errors == (expected == "split-leak")
    assert result.train_overlap["test"].fraction == 1


def test_check_reports_disagreeing_copies_user_groups_and_held_out_predictions():
    images = {"train/a": make_scene(0), "train/b": make_scene(0), "test/c": make_scene(1), "test/d": make_scene(2)}
    manifest = convert_images(images, {"train/b": [CAT, ("dog", 60, 60, 90, 90)]})
    manifest = set_column(set_column(manifest, "group", {"a": "x", "c": "x"}), "label_source", {"d": "predicted"})
    expected = ["duplicate-image", "duplicate-labels", "predicted-held-out", "split-leak"]
    assert get_problem_codes(yolodata.check_manifest(manifest)) == expected


def test_check_reports_damaged_missing_and_changed_files():
    images = {"missing": make_image(2), "replaced": make_image(3), "relabeled": make_image(4)}
    manifest = convert_images(images | {"truncated": encode_image(make_image(1))[:2000]})
    Path("data/missing.jpg").unlink()
    write_files({"replaced.jpg": encode_image(make_image(5)), "relabeled.xml": make_voc_xml()})
    actual = {Path(problem.file).name: problem.code for problem in yolodata.check_manifest(manifest).problems}
    changed = dict.fromkeys(("replaced.jpg", "relabeled.xml"), "changed-file")
    assert actual == {"truncated.jpg": "damaged-image", "missing.jpg": "missing-file"} | changed
    assert yolodata.edit_manifest(manifest, drop_unreadable=True).ids == ["relabeled", "replaced"]


@pytest.mark.parametrize(
    ("names", "is_typo"),
    [(("person", "persno"), True), (("hard hat", "hard_hat"), True), (("car", "cars"), True),
     (("cat", "car"), False), (("type1", "type2"), False), (("horse", "house"), False)],
)  # fmt: skip
def test_check_reports_similar_class_names(names, is_typo):
    manifest = make_labels_only_manifest(make_boxes([CAT[1:]] * 2, label=[0, 1], image=[0, 1]), names)
    assert get_problem_codes(yolodata.check_manifest(manifest)) == ["similar-classes"] * is_typo


def test_check_reports_one_box_with_two_labels_but_no_ignore_region():
    boxes = make_boxes([(10, 10, 90, 90), (11, 10, 90, 91), (10, 10, 50, 50), (10, 10, 50, 50)], label=[0, 1, 1, -1])
    boxes.crowd[3] = True
    problems = yolodata.check_manifest(make_labels_only_manifest(boxes, "ab")).problems
    assert [problem.code for problem in problems] == ["conflicting-labels"]


def test_clean_dataset_passes_strict_check(sample):
    assert run_cli("yolodata", "check", "--strict").code == 0
