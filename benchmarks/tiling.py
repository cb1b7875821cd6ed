"""Agreement of tiled with whole-image detection, on mosaics of a trained model's images at its training scale."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

import yolov3
from detect import sample_paths
from harness import print_header, print_row
from yolodata.geometry.box_ops import box_iou

MOSAIC_SIZE, TILE_SIDE, MIN_SCORE = (3200, 1600), 1600, 0.25


def build_mosaic(cell_side, left_dataset, right_dataset):
    mosaic = Image.new("RGB", MOSAIC_SIZE)
    cell_size = (cell_side, cell_side * 3 // 4)
    corners = [(x, y) for x in range(0, mosaic.width, cell_size[0]) for y in range(0, mosaic.height, cell_size[1])]
    left_paths, right_paths = (sample_paths(name, len(corners)) for name in (left_dataset, right_dataset))
    for index, corner in enumerate(corners):
        paths = left_paths if corner[0] < mosaic.width / 2 else right_paths
        mosaic.paste(Image.open(paths[index % len(paths)]).convert("RGB").resize(cell_size), corner)
    return mosaic


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="a run on that dataset")
    parser.add_argument("--dataset", default="bccd")
    args = parser.parse_args()
    whole, tiled = (yolov3.Detector(args.weights, size=MOSAIC_SIZE[0], conf=0.1, max_detections=10_000) for _ in "12")
    tiled.preprocessor = replace(tiled.preprocessor, max_input_pixels=TILE_SIDE**2)
    print_header("Mosaic", "Whole-image boxes", "Tiled boxes", "Matched at IoU 0.9", "Mean score difference")
    for name, right_dataset in (("Uniform", args.dataset), ("Half unrelated images", "voc100")):
        mosaic = build_mosaic(whole.engine.spec.input_size, args.dataset, right_dataset)
        expected, actual = whole(mosaic).found, tiled(mosaic).found
        expected = expected[expected.score > MIN_SCORE]
        iou = box_iou(expected.xyxy[:, None], actual.xyxy) * (expected.label[:, None] == actual.label)
        score_difference = np.abs(actual.score[iou.argmax(1)] - expected.score).mean()
        counts = (len(expected.score), int((actual.score > MIN_SCORE).sum()))
        print_row(name, *counts, f"{(iou.max(1) > 0.9).mean():.1%}", f"{score_difference:.4f}")


if __name__ == "__main__":
    main()
