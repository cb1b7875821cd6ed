"""One small dataset per reader, written as the format's tool writes it. Each gives CAT and DOG on a 100x80 a.jpg."""

import json

CAT = ("cat", 10, 20, 50, 60)
DOG = ("dog", 60, 8, 90, 40)
CSV_HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax\n"


def make_cvat(*shapes, images=""):
    labels = "".join(f"<label><name>{name}</name><type>any</type></label>" for name in ("cat", "dog"))
    images = images or f'<image id="0" name="a.jpg" width="100" height="80">\n{"".join(shapes)}</image>'
    meta = f"<meta><job><id>7</id><labels>{labels}</labels></job></meta>"
    return (
        f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>{meta}\n{images}</annotations>'
    )


def make_cvat_box(name, x1, y1, x2, y2, attributes="", children=""):
    corners = f'xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"'
    return f'<box label="{name}" source="manual" occluded="0" {corners} z_order="0" {attributes}>{children}</box>\n'


def make_labelme(*shapes, image_data=None):
    header = {"version": "5.5.0", "flags": {}, "shapes": shapes, "imagePath": "..\\images\\a.jpg"}
    return json.dumps(header | {"imageData": image_data, "imageHeight": 80, "imageWidth": 100}, indent=2)


def make_labelme_shape(name, points, shape_type="rectangle", **fields):
    return {"label": name, "points": points, "group_id": None, "shape_type": shape_type, "flags": {}} | fields


def make_label_studio_result(region_id, result_type, **value):
    sizes = {"original_width": 100, "original_height": 80, "image_rotation": 0}
    return sizes | {"value": value, "id": region_id, "from_name": "label", "to_name": "image", "type": result_type}


def make_label_studio_box(name, x1, y1, x2, y2, rotation=0):
    value = {"x": x1, "y": y1 / 0.8, "width": x2 - x1, "height": (y2 - y1) / 0.8, "rotation": rotation}
    return make_label_studio_result(name, "rectanglelabels", **value, rectanglelabels=[name])


def make_label_studio_task(*results, url="/data/upload/3/8c1f09ab-a.jpg", **fields):
    annotation = {"id": 1, "result": results, "was_cancelled": False, "updated_at": "2024-05-01T10:00:00Z"}
    return {"id": 1, "annotations": [annotation], "drafts": [], "predictions": [], "data": {"image": url}} | fields


def make_via(*regions):
    return {"a.jpg755": {"filename": "a.jpg", "size": 755, "regions": regions, "file_attributes": {}}}


def make_via_box(name, x1, y1, x2, y2, /, **attributes):
    shape = {"name": "rect", "x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1}
    return {"shape_attributes": shape, "region_attributes": attributes or {"animal": name}}


def make_via_csv(*regions):
    rows = ["filename,file_size,file_attributes,region_count,region_id,region_shape_attributes,region_attributes"]
    for index, region in enumerate(regions):
        shape, attributes = (json.dumps(value).replace('"', '""') for value in region.values())
        rows.append(f'a.jpg,755,"{{}}",{len(regions)},{index},"{shape}","{attributes}"')
    return "\n".join(rows)


def make_createml_box(name, x1, y1, x2, y2):
    return {"label": name, "coordinates": {"x": (x1 + x2) / 2, "y": (y1 + y2) / 2, "width": x2 - x1, "height": y2 - y1}}


def make_kitti_line(name, x1, y1, x2, y2, truncation=0.0, score=""):
    values_3d = "1.65 1.67 3.64 -0.65 1.71 46.70 -1.59"
    return f"{name} {truncation:.2f} 0 -1.58 {x1:.2f} {y1:.2f} {x2:.2f} {y2:.2f} {values_3d} {score}\n"


_VIA_REGIONS = make_via_box(*CAT), make_via_box(*DOG)
_MINIMAL_REGIONS = [
    make_label_studio_box(*box)["value"] | {"original_width": 100, "original_height": 80} for box in (CAT, DOG)
]
SAMPLES = {
    "cvat": {"annotations.xml": make_cvat(make_cvat_box(*CAT), make_cvat_box(*DOG))},
    "labelme": {
        "labels/a.json": make_labelme(
            make_labelme_shape("cat", [[50, 20], [10, 60]]), make_labelme_shape("dog", [[60.0, 8.0], [90.0, 40.0]])
        )
    },
    "label-studio": {
        "project-3.json": json.dumps([make_label_studio_task(make_label_studio_box(*CAT), make_label_studio_box(*DOG))])
    },
    "label-studio-min": {
        "project-3.json": json.dumps(
            [{"img": "s3://bucket/images/a.jpg", "label": _MINIMAL_REGIONS, "annotation_id": 1}]
        )
    },
    "via": {"via_region_data.json": json.dumps(make_via(*_VIA_REGIONS))},
    "via-project": {"p.json": json.dumps({"_via_settings": {"ui": {}}, "_via_img_metadata": make_via(*_VIA_REGIONS)})},
    "via-1": {"via.json": json.dumps({"a.jpg755": {"filename": "a.jpg", "regions": dict(enumerate(_VIA_REGIONS))}})},
    "via-csv": {"via_export_csv.csv": make_via_csv(*_VIA_REGIONS)},
    "createml": {
        "a.json": json.dumps([{"image": "a.jpg", "annotations": [make_createml_box(*CAT), make_createml_box(*DOG)]}])
    },
    "csv": {"labels.csv": CSV_HEADER + "a.jpg,100,80,cat,10,20,50,60\na.jpg,100,80,dog,60,8,90,40\n"},
    "retinanet": {"labels.csv": "images/a.jpg,10,20,50,60,cat\nimages/a.jpg,60,8,90,40,dog\n"},
    "open-images": {
        "labels/detections.csv": "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsGroupOf\n"
        "a,xclick,/m/01yrx,1,0.1,0.5,0.25,0.75,0,0\na,xclick,/m/0bt9lr,1,0.6,0.9,0.1,0.5,0,-1\n",
        "metadata/classes.csv": "/m/01yrx,cat\n/m/0bt9lr,dog\n/m/015p6,bird\n",
    },
    "kitti": {"labels/a.txt": make_kitti_line(*CAT) + make_kitti_line(*DOG)},
    "keras-yolo3": {
        "labels.txt": "C:\\My Data\\images\\a.jpg 10,20,50,60,0 60,8,90,40,1\n",
        "classes.txt": "cat\ndog\n",
    },
}
"""The files of each dataset besides images/a.jpg. The label file is first."""
