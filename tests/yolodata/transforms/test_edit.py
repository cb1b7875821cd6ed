import yolodata
from tests.builders import (
    CAT,
    convert_files,
    encode_image,
    make_boxes,
    make_image,
    make_labels_only_manifest,
    make_voc_xml,
    run_cli,
)


def convert_images(images):
    files = {f"{stem}.jpg": data if isinstance(data, bytes) else encode_image(data) for stem, data in images.items()}
    return convert_files(files | {f"{stem}.xml": make_voc_xml(CAT, size=None) for stem in images})


def test_class_edits_update_targets_and_reset_fitted_anchors(sample):
    run_cli("yolodata", "anchors")
    assert run_cli("yolodata", "edit", "--merge", "circle,triangle==1+1").code == 0
    merged = yolodata.read_manifest()
    assert merged.classes == ("=1+1", "square")
    assert (merged.targets.label == (sample.boxes.label == 1)).all()
    assert "Did you mean 'square'" in run_cli("yolodata", "edit", "--drop", "sqare").err
    assert run_cli("yolodata", "edit", "--drop", "square").code == 0
    dropped = yolodata.read_manifest()
    assert (len(dropped.boxes), dropped.anchors, dropped.targets) == ((sample.boxes.label != 1).sum(), None, None)


def test_an_image_with_only_tiny_boxes_does_not_become_background():
    manifest = make_labels_only_manifest(make_boxes([(0, 0, 3, 50), (0, 0, 50, 50), (0, 0, 2, 2)], image=[0, 0, 1]))
    edited = yolodata.edit_manifest(manifest, min_side=4)
    assert (edited.ids, edited.boxes.xyxy.tolist()) == (["0"], [[0, 0, 50, 50]])


def test_dropping_duplicates_keeps_the_held_out_copy():
    manifest = convert_images({"train/a": make_image(0), "train/b": make_image(1), "val/c": make_image(0)})
    assert yolodata.edit_manifest(manifest, drop_duplicates=True).ids == ["train/b", "val/c"]
