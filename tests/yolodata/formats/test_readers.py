"""The readers of labeling tools' formats, through `convert` with no options."""

import json
import math

import cv2
import numpy as np
import pytest

import yolodata
from tests.builders import convert_files, encode_image, get_boxes_by_stem, get_problem_codes
from tests.yolodata.formats import samples
from tests.yolodata.formats.samples import CAT, DOG, SAMPLES
from yolodata.structures.boxes import ANY_CLASS

IMAGE = {"images/a.jpg": encode_image()}
TRIANGLE = [[10, 20], [50, 25], [30, 60]]


def convert_label_file(name, content, files=IMAGE):
    return convert_files(files | {name: content if isinstance(content, str | bytes) else json.dumps(content)})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("name", SAMPLES)
def test_format_is_detected_and_read(name, encoding):
    files = {path: text.replace("\n", "\r\n").encode(encoding) for path, text in SAMPLES[name].items()}
    manifest = convert_files(IMAGE | files)
    assert get_boxes_by_stem(manifest) == {"a": [CAT, DOG]}
    assert manifest.paths == ["data/images/a.jpg"]
    assert manifest.has_ground_truth.all()
    assert get_problem_codes(manifest) == []


def make_via_shape(**shape):
    return samples.make_via({"shape_attributes": shape, "region_attributes": {"class": "cat"}})


def make_label_studio_shape(result_type, **value):
    result = samples.make_label_studio_result("r", result_type, **value, **{result_type: ["cat"]})
    return [samples.make_label_studio_task(result)]


def make_labelme_file(*arguments):
    return samples.make_labelme(samples.make_labelme_shape("cat", *arguments))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("l.xml", samples.make_cvat('<polygon label="cat" points="10.00,20.00;50.00,25.00;30.00,60.00"/>')),
        ("l.xml", samples.make_cvat('<ellipse label="cat" cx="30" cy="40" rx="20" ry="20" rotation="45"/>')),
        ("l.xml", samples.make_cvat('<mask label="cat" rle="0, 1600" left="10" top="20" width="40" height="40"/>')),
        ("a.json", make_labelme_file(TRIANGLE, "polygon")),
        ("a.json", make_labelme_file([[30, 40], [42, 56]], "circle")),
        ("a.json", make_labelme_file([[10, 20], [49, 59]], "mask")),
        ("l.json", make_via_shape(name="polygon", all_points_x=[10, 50, 30], all_points_y=[20, 25, 60])),
        ("l.json", make_via_shape(name="circle", cx=30, cy=40, r=20)),
        ("l.json", make_label_studio_shape("polygonlabels", points=[[x, y / 0.8] for x, y in TRIANGLE])),
        ("l.json", make_label_studio_shape("ellipselabels", x=30, y=50, radiusX=20, radiusY=25, rotation=30)),
    ],
    ids=range(10),
)
def test_shape_becomes_its_enclosing_box(name, content):
    manifest = convert_label_file(name, content)
    assert get_boxes_by_stem(manifest) == {"a": [CAT]}
    assert get_problem_codes(manifest) == ["enclosed"]


@pytest.mark.parametrize("degrees", [30, 90, 200])
@pytest.mark.parametrize("tool", ["cvat", "label-studio", "via"])
def test_rotated_shapes_agree_with_opencv(tool, degrees):
    vertices = cv2.boxPoints(((50, 40), (40, 20), degrees))
    if tool == "cvat":
        content = samples.make_cvat(samples.make_cvat_box("cat", 30, 30, 70, 50, f'rotation="{degrees}"'))
    elif tool == "label-studio":
        x, y = vertices[1].tolist()  # The corner that was top-left before the rotation.
        content = [samples.make_label_studio_task(samples.make_label_studio_box("cat", x, y, x + 40, y + 20, degrees))]
    else:
        content = make_via_shape(name="ellipse", cx=50, cy=40, rx=20, ry=10, theta=math.radians(degrees))
        vertices = cv2.ellipse2Poly((50_000, 40_000), (20_000, 10_000), degrees, 0, 360, 1) / 1000
    manifest = convert_label_file("l.xml" if tool == "cvat" else "l.json", content)
    assert manifest.boxes.xyxy[0] == pytest.approx(np.hstack([vertices.min(0), vertices.max(0)]), abs=0.01)


def test_cvat_reads_flags_skips_tags_and_reports_points():
    flags = '<attribute name="difficult">true</attribute><attribute name="truncated">false</attribute>'
    shapes = samples.make_cvat_box(*CAT, children=flags), '<tag label="night"/><points label="dog" points="1,2"/>'
    manifest = convert_label_file("annotations.xml", samples.make_cvat(*shapes))
    assert get_boxes_by_stem(manifest) == {"a": [CAT]}
    assert (manifest.boxes.difficult[0], manifest.boxes.truncated[0]) == (True, False)
    assert [(problem.code, problem.dropped) for problem in manifest.problems] == [("no-area", 1)]


def test_cvat_project_repeats_a_frame_name_in_each_subset():
    images = "".join(
        f'<image id="0" name="frame_000000" subset="{subset}" width="100" height="80">'
        f"{samples.make_cvat_box(*box)}</image>"
        for subset, box in (("Train", CAT), ("Validation", DOG))
    )
    files = {f"images/{subset}/frame_000000.PNG": encode_image(kind="PNG") for subset in ("Train", "Validation")}
    manifest = convert_label_file("annotations.xml", samples.make_cvat(images=images), files)
    assert manifest.paths == [f"data/{path}" for path in files]
    assert manifest.splits.tolist() == manifest.boxes.label.tolist() == [0, 1]


def test_cvat_for_video_is_named():
    with pytest.raises(yolodata.YoloError, match="CVAT for video"):
        convert_label_file("annotations.xml", samples.make_cvat(images='<track id="0" label="cat"/>'))


def test_labelme_joins_grouped_polygons_after_megabytes_of_image_data():
    parts = [[10, 20], [20, 20], [20, 30]], [[40, 50], [50, 50], [50, 60]]
    shapes = [samples.make_labelme_shape("cat", points, "polygon", group_id=0) for points in parts]
    content = json.dumps(json.loads(samples.make_labelme(*shapes, image_data="A" * 3_000_000)), sort_keys=True)
    assert get_boxes_by_stem(convert_label_file("a.json", content)) == {"a": [CAT]}


def test_label_studio_distinguishes_background_unlabeled_and_predicted_tasks():
    cat, dog = samples.make_label_studio_box(*CAT), samples.make_label_studio_box(*DOG)
    submissions = [
        {"result": [cat], "updated_at": "2024-02-01"},
        {"result": [dog], "updated_at": "2024-01-01"},
        {"result": [dog], "updated_at": "2024-03-01", "was_cancelled": True},
    ]
    fields_by_stem = {
        "background": {},
        "cancelled": {"annotations": submissions[2:], "predictions": [5]},
        "predicted": {"annotations": [], "predictions": [{"result": [dog | {"score": 0.5}]}]},
        "reviewed 1": {"annotations": submissions, "predictions": [{"result": [dog]}]},
    }
    tasks = [
        samples.make_label_studio_task(url=f"/data/local-files/?d=set/{stem.replace(' ', '%20')}.jpg", **fields)
        for stem, fields in fields_by_stem.items()
    ]
    images = {f"{stem}.jpg": encode_image() for stem in fields_by_stem}
    manifest = convert_files(images | {"l.json": json.dumps(tasks)}, unlabeled=True)
    assert get_boxes_by_stem(manifest) == {"background": [], "cancelled": [], "predicted": [DOG], "reviewed 1": [CAT]}
    assert manifest.has_ground_truth.tolist() == [True, False, False, True]
    assert manifest.is_labeled.tolist() == [True, False, True, True]
    assert "assumed-field" in get_problem_codes(manifest)


def test_label_studio_joins_a_rectangle_with_its_separate_labels():
    geometry = {"x": 10, "y": 25, "width": 40, "height": 50}
    results = (
        samples.make_label_studio_result("r", "rectangle", **geometry),
        samples.make_label_studio_result("r", "labels", **geometry, labels=["cat"]),
        {"id": "c", "type": "choices", "value": {"choices": ["night"]}},
        {"from_id": "r", "to_id": "c", "type": "relation", "labels": []},
    )
    manifest = convert_label_file("l.json", [samples.make_label_studio_task(*results)])
    assert get_boxes_by_stem(manifest) == {"a": [CAT]}
    assert get_problem_codes(manifest) == []


@pytest.mark.parametrize(
    ("attributes", "expected_name", "expected_codes"),
    [
        ({"note": ""}, "object", []),
        ({"Tierart": {"cat": True}}, "cat", []),
        ({"name": "Tom", "type": "cat", "image_quality": {"good": True}}, "cat", ["assumed-field"]),
    ],
)
def test_via_class_attribute_is_inferred(attributes, expected_name, expected_codes):
    manifest = convert_label_file("l.json", samples.make_via(samples.make_via_box(*CAT, **attributes)))
    assert manifest.classes == (expected_name,)
    assert get_problem_codes(manifest) == expected_codes


def test_kitti_layout_with_ignore_regions_and_an_empty_file():
    lines = samples.make_kitti_line("traffic light", *CAT[1:], 0.3) + samples.make_kitti_line("DontCare", *DOG[1:], -1)
    files = {f"training/image_{camera}/{stem}.png": encode_image(kind="PNG") for camera in "23" for stem in "ab"}
    files |= {f"training/calib/{stem}.txt": "P0: " + "7.07e+02 " * 12 for stem in "ab"}
    manifest = convert_files(files | {"training/label_2/a.txt": lines, "training/label_2/b.txt": ""})
    assert manifest.paths == ["data/training/image_2/a.png", "data/training/image_2/b.png"]
    assert manifest.classes == ("traffic light",)
    assert manifest.boxes.label.tolist() == [0, ANY_CLASS]
    assert manifest.boxes.truncated.tolist() == [True, False]


def test_visdrone_has_ten_classes_and_ignore_regions():
    lines = "10,20,40,40,1,4,1,0\n60,8,30,32,0,0,0,0,\n1,1,5,5,0,11,0,0\n2,2,5,5,1,10,0,2\n"
    manifest = convert_label_file("annotations/a.txt", lines)
    assert [manifest.classes[3], len(manifest.classes)] == ["car", 10]
    assert manifest.boxes.label.tolist() == [3, ANY_CLASS, ANY_CLASS, 9]
    assert manifest.boxes.crowd.tolist() == [False, True, True, False]
    assert manifest.boxes.xyxy[0].tolist() == list(CAT[1:])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", samples.make_kitti_line(*CAT, score=0.75)),
        ("a.txt", "10.5,20,40,40,0.75,4,-1,-1\n"),
        ("l.csv", "image,label,confidence,xmin,ymin,xmax,ymax\na.jpg,cat,0.75,10,20,50,60\n"),
    ],
)
def test_detector_output_is_predicted(name, content):
    manifest = convert_label_file(name, content)
    assert manifest.boxes.score.tolist() == [0.75]
    assert not manifest.has_ground_truth.any()


def test_keras_line_without_boxes_is_background():
    files = {"a.jpg": encode_image(), "b.jpg": encode_image()}
    manifest = convert_label_file("train.txt", "b.jpg\n/home/x/a.jpg 10,20,50,60,3\n", files)
    assert get_boxes_by_stem(manifest) == {"a": [("3", *CAT[1:])], "b": []}


@pytest.mark.parametrize("name", ["cvat", "openimages", "labelme"])
def test_real_files_agree_with_the_voc_labels_of_the_same_images(datasets, name):
    options = yolodata.ConvertOptions(origin="zero")
    expected = get_boxes_by_stem(yolodata.convert(datasets / "voc100", "voc.parquet", options=options).manifest)
    manifest = yolodata.convert([datasets / "formats" / name, datasets / "voc100/JPEGImages"]).manifest
    assert len(manifest) == (8 if name == "labelme" else 100)
    assert manifest.has_image.all()
    for stem, boxes in get_boxes_by_stem(manifest).items():
        assert sorted(boxes) == sorted(expected[stem])


def test_real_visdrone_counts(datasets):
    manifest = yolodata.convert(datasets / "visdrone").manifest
    assert np.bincount(manifest.splits).tolist() == [151, 50]
    assert np.bincount(manifest.boxes.crowd).tolist() == [11_165, 359 + 32]
