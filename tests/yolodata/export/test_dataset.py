import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import yolodata
from tests.builders import CAT, convert_files, encode_image, get_boxes_by_stem, get_problem_codes, make_voc_xml, run_cli
from yolodata.formats.registry import FORMATS
from yolodata.structures.boxes import ANY_CLASS

WRITERS = [label_format.name for label_format in FORMATS if label_format.image_directory]
NAMES = ("no", "0028", "a: b", "&lt;猫&gt; &amp; #", '=1+1, "x"')


@pytest.fixture
def manifest():
    """Class and file names that need escaping, decimals, flags, a background image and an EXIF rotation."""
    marked_image = Image.new("RGB", (100, 80))
    marked_image.paste("white", CAT[1:])
    flags = [f"<difficult>{index % 2}</difficult><truncated>{index // 4}</truncated>" for index in range(len(NAMES))]
    objects = [(name, 1.25 + index, 2, 50, 60.5, flags[index]) for index, name in enumerate(NAMES)]
    return convert_files({
        "train/-a 100%25 #ü.xml": make_voc_xml(*objects),
        "train/-a 100%25 #ü.jpg": encode_image(),
        "train/empty.xml": make_voc_xml(),
        "train/empty.png": encode_image(kind="PNG"),
        "val/rotated.xml": make_voc_xml(CAT),
        "val/rotated.jpg": encode_image(marked_image, orientation=6),
    })  # fmt: skip


def round_trip(manifest, to, **options):
    yolodata.export_manifest(manifest, to, "out", **options)
    return yolodata.convert("out", "back.parquet").manifest


def get_stems(manifest):
    return [Path(path).stem for path in manifest.paths]


@pytest.mark.parametrize("to", WRITERS)
def test_round_trip_keeps_boxes_splits_flags_and_background(manifest, to):
    actual = round_trip(manifest, to)
    assert get_boxes_by_stem(actual) == get_boxes_by_stem(manifest)
    assert actual.classes == manifest.classes
    assert get_problem_codes(actual) == []
    assert actual.splits.tolist() == manifest.splits.tolist()
    assert actual.has_ground_truth.all()
    assert actual.boxes.difficult.tolist() == (manifest.boxes.difficult & (to != "yolo")).tolist()
    assert actual.boxes.truncated.tolist() == (manifest.boxes.truncated & (to != "yolo")).tolist()
    # A reader that ignores EXIF finds the object at the exported coordinates.
    mask = Image.open(actual.image_file(2)).convert("L").point(lambda value: 255 * (value > 127))
    assert mask.getbbox() == get_boxes_by_stem(actual)["rotated"][0][1:]


@pytest.mark.parametrize("to", WRITERS)
def test_round_trip_keeps_crowd_and_ignore_regions(manifest, to):
    labels = manifest.boxes.label.copy()
    labels[4] = ANY_CLASS
    crowd = np.isin(range(len(labels)), (0, 4))
    boxes = replace(manifest.boxes, label=labels, crowd=crowd)
    actual = round_trip(replace(manifest, boxes=boxes), to)
    expected = boxes.where(~crowd) if to == "yolo" else boxes
    actual_boxes = actual.boxes.take(np.lexsort((actual.boxes.xyxy[:, 0], actual.boxes.image)))
    actual_names, expected_names = np.array([*actual.classes, None]), np.array([*manifest.classes, None])
    assert actual_names[actual_boxes.label].tolist() == expected_names[expected.label].tolist()
    assert actual_boxes.crowd.tolist() == expected.crowd.tolist()
    assert actual_boxes.xyxy == pytest.approx(expected.xyxy, abs=1e-3)


@pytest.mark.parametrize("score", [0.25, np.nan])
@pytest.mark.parametrize("empty_row_source", ["unlabeled", "predicted"])
@pytest.mark.parametrize("to", WRITERS)
def test_round_trip_makes_no_ground_truth_of_predicted_or_unlabeled_rows(manifest, to, empty_row_source, score):
    scores = np.where(manifest.boxes.image == 0, score, np.nan).astype(np.float32)
    manifest = replace(manifest, boxes=replace(manifest.boxes, score=scores))
    actual = round_trip(manifest.with_column("label_source", pa.array(["predicted", empty_row_source, "edited"])), to)
    assert get_stems(actual.where(actual.has_ground_truth)) == ["rotated"]
    assert len(actual.boxes) == len(manifest.boxes)
    if score == 0.25:
        assert actual.boxes.score == pytest.approx(scores, nan_ok=True)


@pytest.mark.parametrize("to", WRITERS)
def test_images_with_one_name_and_no_split_stay_distinct(to):
    files = {f"{directory}/a.jpg": encode_image() for directory in "xy"}
    manifest = convert_files(files | {"x/a.xml": make_voc_xml(CAT), "y/a.xml": make_voc_xml(("dog", 1, 2, 30, 40))})
    assert get_boxes_by_stem(round_trip(manifest, to)) == {"a": [CAT], "a-2": [("dog", 1, 2, 30, 40)]}


@pytest.mark.parametrize(
    ("to", "label_path"), [("cvat", "annotations.xml"), ("label-studio", "tasks.json"), ("csv", "annotations.csv")]
)
def test_corrections_return_to_their_rows(manifest, to, label_path):
    output = run_cli("yolodata", "export", "--to", to, "-o", "my export").out
    path = Path("my export", label_path)
    path.write_bytes(
        path.read_bytes().replace(b"cat", b"dog").replace(b"trundoged", b"truncated").replace(b"0028", b"0029")
    )
    assert run_cli(*shlex.split(output.rpartition("Next: ")[2])).code == 0
    actual = yolodata.read_manifest("manifest.parquet")
    assert (actual.ids, actual.paths) == (manifest.ids, manifest.paths)
    assert actual.splits.tolist() == manifest.splits.tolist()
    assert get_boxes_by_stem(actual)["rotated"][0][0] == "dog"
    assert actual.classes[actual.boxes.label[1]] == "0029"
    assert actual.boxes.xyxy == pytest.approx(manifest.boxes.xyxy, abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "expected_box_counts"),
    [
        (["--split", "val,test"], {"rotated": 1}),
        (["--classes", "cat,no"], {"-a 100%25 #ü": 1, "rotated": 1}),
        (["--containing", "cat,no", "--split", "train"], {"-a 100%25 #ü": 5}),
        (["--ids", "empty.png", "--ids-file", "ids.txt"], {"empty": 0, "rotated": 1}),
    ],
)
def test_selection(manifest, arguments, expected_box_counts):
    Path("ids.txt").write_text(f"\ufeff{manifest.ids[2]}\r\n\r\n", encoding="utf-8")
    summary = run_cli("yolodata", "export", "--to", "coco", "-o", "out", "--json", *arguments).json
    actual = yolodata.convert("out", "back.parquet").manifest
    assert {stem: len(boxes) for stem, boxes in get_boxes_by_stem(actual).items()} == expected_box_counts
    assert (summary["images"], summary["boxes"]) == (len(actual), len(actual.boxes))


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        (["--to", "kitti"], 2, ", ".join(WRITERS)),
        (["--to", "voc", "--classes", "cta"], 2, "--classes names 'cta'"),
        (["--to", "voc", "--split", "test"], 1, "None of the 3 images"),
        (["--to", "voc", "--ids", "nobody"], 1, "nobody"),
        (["--to", "voc", "--tile", "8"], 2, "--tile must be at least 32"),
        (["--to", "voc", "--tile", "64", "--tile-overlap", "20"], 2, "--tile-overlap must be a fraction"),
        (["--to", "voc", "-o", "data"], 1, "already exists"),
    ],
)
def test_invalid_request_writes_nothing(manifest, arguments, exit_code, message):
    paths_before = set(Path().rglob("*"))
    result = run_cli("yolodata", "export", *arguments)
    assert result.code == exit_code
    assert message in result.err
    assert set(Path().rglob("*")) == paths_before


def test_missing_image_leaves_no_partial_export(manifest):
    Path("data/val/rotated.jpg").unlink()
    with pytest.raises(yolodata.YoloError, match="drop-unreadable"):
        yolodata.export_manifest(manifest, "voc", "exports/out")
    assert list(Path("exports").iterdir()) == []


def test_help_lists_every_writer():
    help_text = run_cli("yolodata", "export", "--help").out
    assert [name for name in WRITERS if name not in help_text] == []


def test_export_below_the_source_is_not_converted(manifest):
    yolodata.export_manifest("manifest.parquet", "voc", "data/export")
    assert len(yolodata.convert("data").manifest) == len(manifest)


def test_next_hint_runs_and_keeps_the_manifest(manifest):
    content = Path("manifest.parquet").read_bytes()
    hint = run_cli("yolodata", "export", "--to", "coco", "-o", "my export").out.rpartition("Next: ")[2]
    assert run_cli(*shlex.split(hint), "--json").json["images"] == len(manifest)
    assert Path("manifest.parquet").read_bytes() == content


def test_pycocotools_scores_the_export_against_itself(sample):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    yolodata.export_manifest(sample, "coco", "out")
    ground_truth = COCO("out/annotations/instances_train.json")
    results = ground_truth.loadRes([entry | {"score": 1} for entry in ground_truth.dataset["annotations"]])
    evaluator = COCOeval(ground_truth, results, "bbox")
    for step in (evaluator.evaluate, evaluator.accumulate, evaluator.summarize):
        step()
    assert evaluator.stats[0] == pytest.approx(1, abs=1e-12)


def test_yolo_export_never_validates_on_training_images(sample):
    assert "no val split" not in run_cli("yolodata", "export", "--to", "yolo", "-o", "both").err
    assert "no val split" in run_cli("yolodata", "export", "--to", "yolo", "-o", "one", "--split", "train").err
    assert "val:" not in Path("one/data.yaml").read_text()
