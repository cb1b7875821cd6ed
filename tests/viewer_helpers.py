"""A small dataset with known boxes, predictions and findings, and an HTTP client for the viewer."""

import json
import os
import shutil
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

import numpy as np
import pyarrow as pa

import yolodata
from tests.builders import encode_image, make_image, make_voc_xml, write_files
from yolodata.storage.findings_file import write_findings
from yolodata.storage.predictions_file import write_predictions
from yolodata.structures.boxes import ANY_CLASS, Boxes
from yolodata.structures.findings import Finding
from yolodata.structures.predictions import Predictions

IMAGE_SIZE = (400, 300)
OBJECTS = {
    "alpha": [("cat", 40, 40, 140, 120), ("dog", 200, 100, 320, 260, "<difficult>1</difficult>")],
    "beta": [("dog", 100, 60, 300, 240)],
    "delta": [("cat", 10, 10, 30, 30), ("cat", 100, 100, 160, 200), ("dog", 300, 200, 450, 290)],
    "empty": [],
    "gamma": [("cat", 150, 100, 250, 200)],
}
IGNORE_REGION = (0, 200, 100, 300)


def write_dataset():
    """Write manifest.parquet. `alpha` also has an ignore region, `delta` is clipped, and `gamma` is predicted."""
    files = {f"{stem}.xml": make_voc_xml(*objects, size=IMAGE_SIZE) for stem, objects in OBJECTS.items()}
    files |= {f"{stem}.jpg": encode_image(make_image(seed, IMAGE_SIZE)) for seed, stem in enumerate(OBJECTS)}
    manifest = yolodata.convert(write_files(files)).manifest
    xyxy = np.array([box[1:5] for objects in OBJECTS.values() for box in objects], np.float32).clip(0, 400)
    score = np.where(manifest.boxes.image == 4, 0.75, np.nan).astype(np.float32)
    track_ids = pa.array(range(len(xyxy)), pa.int64())
    boxes = replace(manifest.boxes, xyxy=xyxy, score=score, extra={"track_id": track_ids})
    region = Boxes(np.int32([0]), np.float32([IGNORE_REGION]), np.int32([ANY_CLASS]), crowd=np.array([True]))
    manifest = replace(manifest, boxes=Boxes.concatenate([boxes, region])).with_splits(np.array([0, 1, 0, 0, 0]))
    manifest = manifest.with_label_source(np.arange(5) == 4, "predicted").with_objects_hash()
    yolodata.write_manifest(manifest, "manifest.parquet")
    return manifest


def write_audit(manifest, directory=Path("audit")):
    """`alpha` has a true positive at 0.9 and a false positive at 0.6; `beta` a false positive; `delta` one match."""
    detections = [
        (0, (42, 40, 140, 122), 0.9, 0),
        (0, (330, 10, 390, 70), 0.6, 1),
        (1, (100, 60, 300, 240), 0.8, 0),
        (2, (104, 100, 170, 200), 0.35, 0),
    ]
    image, xyxy, score, label = zip(*detections, strict=True)
    predictions = Predictions(np.int32(image), np.float32(xyxy), np.float32(score), np.int32(label))
    write_predictions(directory / "predictions.jsonl", predictions, manifest, np.arange(5) < 4)
    alpha, beta, delta = manifest.ids[:3]
    findings = [
        Finding(alpha, "missing", 0.9, (330, 10, 390, 70), None, (330, 10, 390, 70), "dog"),
        Finding(beta, "wrong-class", 0.8, (100, 60, 300, 240), "dog", (100, 60, 300, 240), "cat"),
        Finding(delta, "bad-box", 0.7, (100, 100, 160, 200), "cat", (104, 100, 170, 200), "cat"),
        Finding(delta, "spurious", 0.6, (10, 10, 30, 30), "cat", None, None),
    ]
    write_findings(directory / "findings.json", {"findings": [finding.to_json() for finding in findings]})
    return directory


def read_boxes(stem):
    """Return (class name, x1, y1, x2, y2) for each box of the image `stem` in manifest.parquet."""
    manifest = yolodata.read_manifest()
    boxes = manifest.get_boxes(find_row(manifest, stem))
    names = (*manifest.classes, None)
    return [(names[label], *xyxy) for label, xyxy in zip(boxes.label, boxes.xyxy.tolist(), strict=True)]


def find_row(manifest, stem):
    return [Path(path).stem for path in manifest.paths].index(stem)


def launch_chromium(playwright):
    """Launch the system's Chromium, with no network access of its own."""
    arguments = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server", "--disable-gpu"]
    arguments.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    # Playwright passes --no-sandbox unless `chromium_sandbox` is set.
    return playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=arguments, chromium_sandbox=not is_root
    )


class Response(NamedTuple):
    status: int
    headers: dict
    body: bytes


class Client(NamedTuple):
    port: int
    token: str

    def send(self, path, body=None, headers=None):
        """Send GET, or POST if there is a `body`. By default, the only header is the token."""
        with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
            headers = {"X-Token": self.token} if headers is None else headers
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return Response(response.status, dict(response.headers), response.read())

    def get(self, route, /, **parameters):
        response = self.send(f"/api/{route}?{urlencode(parameters, doseq=True)}")
        assert response.status == 200, response.body
        return json.loads(response.body)

    def post_edit(self, action, **arguments):
        edit = {"action": action, "revision": self.get("status")["revision"], **arguments}
        return self.send("/api/edits", json.dumps(edit))

    def edit(self, action, **arguments):
        response = self.post_edit(action, **arguments)
        assert response.status == 200, response.body
        return json.loads(response.body)

    def list_stems(self, **parameters):
        return [Path(item["name"]).stem for item in self.get("images", **parameters)["items"]]
