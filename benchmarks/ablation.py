"""Validation AP with parts of the recipe changed, at equal numbers of samples. Test images are never read.

python benchmarks/ablation.py aquarium bccd --samples 4000 --variants "" "optimizer=adamw" "anchors=default mosaic=0"
"""

import argparse
import ast
import tempfile
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

import yolodata
import yolov3
from accuracy import prepare_manifest, remove_test_split
from harness import print_header, print_row
from yolodata.analysis.input_size import recommend_input_size
from yolov3.device import configure_malloc


def parse_variant(text):
    """Return the NAME=VALUE pairs of `text`. Values are Python literals or plain strings."""
    changes = dict(word.split("=") for word in text.split())
    for name, value in changes.items():
        with suppress(ValueError, SyntaxError):
            changes[name] = ast.literal_eval(value)
    return changes


def train_variant(manifest, variant, sample_count, seed):
    changes = parse_variant(variant)
    if changes.pop("anchors", "fitted") == "default":
        manifest = manifest.with_anchors(yolodata.Anchors.default(recommend_input_size(manifest).size))
    recipe_fields = {field.name: changes.pop(field.name) for field in fields(yolov3.Recipe) if field.name in changes}
    epochs = max(1, round(sample_count / manifest.in_split("train").sum()))
    recipe = yolov3.Recipe(**recipe_fields)
    settings = yolov3.TrainSettings(epochs=epochs, seed=seed, recipe=recipe, **changes)
    with tempfile.TemporaryDirectory() as directory:
        run = yolov3.train(manifest, settings, Path(directory, "run"), validate=False).run
        evaluation = yolov3.evaluate(yolov3.Detector(run.folder), manifest, "val")
    return f"{evaluation.mean('ap50'):.3f} / {evaluation.mean('ap50_95'):.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--variants", nargs="+", default=[""], help="fields of TrainSettings or Recipe, or anchors")
    parser.add_argument("--samples", type=int, default=4000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    configure_malloc()
    manifests = [remove_test_split(yolodata.read_manifest(prepare_manifest(name))) for name in args.datasets]
    print_header("Change", *args.datasets)
    for variant in args.variants:
        print_row(variant or "None", *(train_variant(each, variant, args.samples, args.seed) for each in manifests))


if __name__ == "__main__":
    main()
