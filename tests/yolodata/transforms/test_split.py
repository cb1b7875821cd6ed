import numpy as np
import pytest
from PIL import ImageOps

import yolodata
from tests.builders import get_problem_codes, make_boxes, make_labels_only_manifest, make_random_boxes, run_cli
from tests.scenes import (
    convert_images,
    get_splits_by_stem,
    list_stems,
    make_fixed_camera_frames,
    make_pan,
    make_scene,
    set_column,
)
from yolodata.analysis.leaks import mark_left_out
from yolodata.analysis.user_groups import apply_group_rule
from yolodata.transforms.split import assign_folds, compute_split, inherit_group_splits, repair_leaks, select_held_out


def make_imbalanced_manifest(seed=0, num_images=300):
    rng = np.random.default_rng(seed)
    labels = rng.choice(4, 2000, p=[0.8, 0.15, 0.03, 0.02])
    rows = np.sort(rng.integers(num_images, size=2000))
    return make_labels_only_manifest(make_boxes(make_random_boxes(rng, 2000), labels, rows), "abcd")


def make_scenes(seeds, prefix=""):
    return {f"{prefix}s{seed:02}": make_scene(seed, (160, 120)) for seed in seeds}


def assert_stratified(manifest, sides, expected):
    for label in range(len(manifest.classes)):
        box_sides = sides[manifest.boxes.image[manifest.boxes.label == label]]
        assert np.bincount(box_sides) / len(box_sides) == pytest.approx(expected, abs=0.03)


def test_split_is_seeded_and_stratified():
    manifest = make_imbalanced_manifest()
    first, repeated, other = (yolodata.split_manifest(manifest, 0.2, 0.1, seed=seed).splits for seed in (0, 0, 1))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)
    assert_stratified(manifest, first, [0.7, 0.2, 0.1])


@pytest.mark.parametrize("seed", range(5))
def test_random_user_groups_stay_whole_and_predictions_stay_in_train(seed):
    manifest, rng = make_imbalanced_manifest(seed), np.random.default_rng(seed)
    groups, sources = (
        rng.geometric(0.03, len(manifest)),
        rng.choice(["file", "predicted", "unlabeled"], len(manifest), p=[0.8, 0.1, 0.1]),
    )
    manifest = set_column(manifest, "group", dict(zip(manifest.ids, map(str, groups), strict=True)))
    manifest = set_column(manifest, "label_source", dict(zip(manifest.ids, sources.tolist(), strict=True)))
    result = yolodata.split_manifest(manifest, 0.2, 0.1, seed=seed)
    splits = result.splits
    assert result.images["group"] == manifest.images["group"]
    assert len(set(zip(groups[splits >= 0], splits[splits >= 0], strict=True))) == len(set(groups[splits >= 0]))
    assert np.bincount(splits[sources == "file"]) / np.sum(sources == "file") == pytest.approx(
        [0.7, 0.2, 0.1], abs=0.03
    )
    assert np.array_equal(
        splits[sources == "predicted"], -1 * np.isin(groups, groups[splits > 0])[sources == "predicted"]
    )
    assert (splits[sources == "unlabeled"] == -1).all()


def test_copies_overlaps_and_roboflow_copies_share_a_split_and_a_group():
    images = {}
    for seed in range(5):
        scene, other = make_scene(seed), make_scene(10 + seed)
        images |= {f"a{seed}a": scene, f"a{seed}b": scene, f"b{seed}a": other, f"b{seed}b": ImageOps.mirror(other)}
        images |= {f"c{seed}_jpg.rf.{str(copy) * 32}": make_scene(20 + 2 * seed + copy) for copy in range(2)}
    manifest = convert_images(images)
    for seed in range(3):
        result = yolodata.split_manifest(manifest, 0.3, 0.3, seed=seed)
        assert np.array_equal(result.splits[::2], result.splits[1::2])
        assert set(result.splits) == {0, 1, 2}
    assert result.images["group"].to_pylist() == [f"auto:{name}" for name in np.repeat(manifest.ids[::2], 2)]


@pytest.mark.parametrize(("num_clips", "expected"), [(10, [8, 1, 1]), (5, [3, 1, 1]), (3, [1, 1, 1])])
def test_short_clips_stay_whole_and_fill_every_split(num_clips, expected):
    images = {f"{clip}-{index}": frame for clip in range(num_clips) for index, frame in enumerate(make_pan(clip, 4))}
    splits = yolodata.split_manifest(convert_images(images)).splits.reshape(num_clips, 4)
    assert np.ptp(splits, axis=1).max() == 0
    assert np.bincount(splits[:, 0]).tolist() == expected


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_long_video_is_cut_into_runs_that_do_not_overlap(is_shuffled):
    names = np.random.default_rng(0).permutation(80) if is_shuffled else np.arange(80)
    manifest = convert_images({f"frame{name}": frame for name, frame in zip(names, make_pan(0, 80, 20), strict=True)})
    result = compute_split(manifest, 0.15, 0.15)
    by_stem = get_splits_by_stem(result.manifest)
    splits = [by_stem[f"frame{name}"] for name in names]
    frames = {split: np.flatnonzero([value == split for value in splits]) for split in ("train", "val", "test")}
    assert [len(frames["val"]), len(frames["test"])] == [12, 12]
    assert len(frames["train"]) >= 40
    # Frames less than 6 apart share more than a quarter of their area.
    assert np.abs(frames["train"][:, None] - np.concatenate([frames["val"], frames["test"]])).min() >= 6
    assert "cut into contiguous runs" in result.notes[0]
    assert yolodata.check_manifest(result.manifest).problems == []
    assert np.array_equal(compute_split(manifest, 0.15, 0.15).manifest.splits, result.manifest.splits)


def test_images_left_out_at_a_cut_stay_out():
    frames = make_fixed_camera_frames(0, 34)
    convert_images({f"{index:02}": frame for index, frame in enumerate(frames[:30])})
    output = run_cli("yolodata", "split", "--json").json
    assert output["left_out"] == 2
    assert "still show the same scene" in output["notes"][0]
    expected = get_splits_by_stem(yolodata.read_manifest()) | dict.fromkeys(["30", "31", "32", "33", "s09"], "train")
    assert run_cli("yolodata", "split").code == 1

    convert_images({f"{index}": frames[index] for index in range(30, 34)} | make_scenes([9]))
    assert run_cli("yolodata", "split", "--val", 0, "--test", 0).code == 0
    manifest = yolodata.read_manifest()
    assert get_splits_by_stem(manifest) == expected
    assert get_problem_codes(yolodata.check_manifest(manifest)) == ["shared-scene"]
    assert select_held_out(manifest, 0.2).left_out[mark_left_out(manifest)].tolist() == [True, True]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [("dir", ["data/north/a", "data/south/a"]), ("dir:2", ["data/north", "data/south"]),
     (r"name:^p(\d+)_", ["12", None]), ("name:^[a-z]", ["p", "x"]), ("column:site", ["lab", None]),
     ("site", ["lab", None])],
)  # fmt: skip
def test_group_rules(rule, expected):
    manifest = convert_images({"train/north/a/p12_0": make_scene(0), "train/south/a/x": make_scene(1)})
    assert apply_group_rule(set_column(manifest, "site", {"p12_0": "lab"}), rule) == expected


@pytest.mark.parametrize(
    "arguments",
    [("--group-by", "name:("), ("--group-by", "name:nothing"), ("--group-by", "site"), ("--folds", 1),
     ("--folds", 2, "--replace"), ("--fix-leaks", "--val", 0.2), ("--val", 0.6, "--test", 0.4)],
)  # fmt: skip
def test_invalid_options_exit_2_and_name_an_option(arguments):
    convert_images(make_scenes(range(2)))
    result = run_cli("yolodata", "split", *arguments)
    assert result.code == 2
    assert arguments[0] in result.err


def test_group_rule_applies_to_images_added_later():
    convert_images({f"p{seed // 2}_{seed}": make_scene(seed, (160, 120)) for seed in range(12)})
    assert run_cli("yolodata", "split", "--group-by", r"name:^p\d", "--val", 0.33, "--test", 0.33).code == 0
    manifest = convert_images({f"p{patient}_new": make_scene(20 + patient, (160, 120)) for patient in range(6)})
    pairs = {(stem[:2], split) for stem, split in get_splits_by_stem(manifest).items()}
    assert sorted(split for _, split in pairs) == ["test", "test", "train", "train", "val", "val"]


def test_new_rows_inherit_their_group_split():
    images = make_scenes([0], "train/") | make_scenes([1], "test/")
    for name in ("person", "model"):
        images |= {f"train/{name}{seed}": make_scene(seed, (160, 120)).rotate(len(name)) for seed in range(3)}
    manifest = convert_images(images)
    manifest = set_column(manifest, "label_source", {f"model{seed}": "predicted" for seed in range(3)})
    result = inherit_group_splits(manifest, ~np.isin(list_stems(manifest), ["s00", "s01"]))
    expected = dict.fromkeys(list_stems(manifest), "train") | {"s01": "test", "person1": "test", "model1": None}
    assert get_splits_by_stem(result) == expected


def test_split_changes_only_with_replace_and_reports_moved_training_images(sample):
    assert "--replace" in run_cli("yolodata", "split").err
    assert np.array_equal(yolodata.read_manifest().splits, sample.splits)
    output = run_cli("yolodata", "split", "--replace", "--val", 0.5, "--test", 0).out
    splits = yolodata.read_manifest().splits
    assert set(splits) == {0, 1}
    assert f"{np.sum((sample.splits == 0) & (splits == 1))} images moved from train" in output


def test_fix_leaks_moves_no_image_into_a_later_split():
    images = make_scenes([0, 1], "train/") | make_scenes([2, 3], "val/") | make_scenes([4], "test/")
    images |= {"test/a": ImageOps.mirror(images["train/s00"]), "test/b": ImageOps.mirror(images["val/s02"])}
    images |= {f"{'train' if i < 45 else 'test'}/v{i}": frame for i, frame in enumerate(make_pan(9, 56, 20))}
    before = get_splits_by_stem(convert_images(images))
    assert run_cli("yolodata", "split", "--fix-leaks").code == 0
    after = get_splits_by_stem(yolodata.read_manifest())
    changes = {stem: split for stem, split in after.items() if split != before[stem]}
    assert [changes.pop("a"), changes.pop("b")] == ["train", "val"]
    assert set(changes.values()) == {None}
    assert {"v45", "v48"} <= set(changes) <= {f"v{index}" for index in range(45, 52)}
    assert run_cli("yolodata", "check", "--strict").code == 0


def test_fix_leaks_refuses_to_empty_a_split():
    with pytest.raises(yolodata.YoloError, match="Every test image"):
        repair_leaks(convert_images({"train/a": make_scene(0), "test/b": make_scene(0)}))


def test_folds_are_grouped_and_stratified():
    manifest = make_imbalanced_manifest()
    manifest = set_column(manifest, "group", {name: str(int(name) // 2) for name in manifest.ids})
    folds = assign_folds(manifest, 4).fold
    assert np.array_equal(folds[::2], folds[1::2])
    assert_stratified(manifest, folds, [0.25] * 4)


def test_folds_of_one_video_are_separated_runs():
    manifest = convert_images({f"{index:02}": frame for index, frame in enumerate(make_pan(0, 60, 30))})
    folds = assign_folds(manifest, 3).fold
    frames = np.flatnonzero(folds >= 0)
    cuts = np.flatnonzero(np.diff(folds[frames]))
    assert len(cuts) == 2
    assert np.diff(frames)[cuts].min() >= 4


def test_fold_column_omits_test_and_keeps_the_splits(sample):
    output = run_cli("yolodata", "split", "--folds", 3, "--json").json
    manifest = yolodata.read_manifest()
    assert np.array_equal(manifest.splits, sample.splits)
    assert np.array_equal(manifest.get_numbers("fold") < 0, sample.in_split("test"))
    assert sum(row["images"] for row in output["folds"]) == np.sum(~sample.in_split("test"))


def test_held_out_set_follows_fixed_rows():
    manifest = make_imbalanced_manifest()
    manifest = set_column(manifest, "group", {name: str(int(name) // 2) for name in manifest.ids})
    fixed = np.full(len(manifest), -1)
    fixed[:200:2], fixed[200:220:2] = 0, 1
    held_out = select_held_out(manifest, 0.2, fixed=fixed).held_out
    assert not held_out[:200].any()
    assert held_out[200:220].all()
    assert held_out.mean() == pytest.approx(0.2, abs=0.03)


def test_expired_time_limit_decodes_nothing_and_is_reported():
    manifest, stages = convert_images(make_scenes(range(10))), set()
    hold_out = select_held_out(manifest, 0.2, progress=lambda stage, *_: stages.add(stage), time_limit=0)
    assert stages == {"Balancing classes"}
    assert hold_out.held_out.sum() == 2
    assert "time limit" in hold_out.notes[0]
