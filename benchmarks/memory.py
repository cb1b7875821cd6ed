"""Peak memory of `yolov3 detect` as the number of images, the number of video frames and the image size grow."""

import argparse
import shutil

import av
from PIL import Image

from detect import sample_paths, save_random_checkpoint
from harness import OURS, WORK, measure_seconds_and_megabytes, print_header, print_row
from yolov3.models.spec import LITE_BACKBONE

FRAME_RATE = 25


def write_image_directory(image_count, images):
    (directory := WORK / f"memory-{image_count}").mkdir(parents=True, exist_ok=True)
    for index in range(len(list(directory.iterdir())), image_count):
        images[index % len(images)].save(directory / f"{index:06}.jpg")
    return directory


def write_video(minutes, images):
    with av.open(path := WORK / f"memory-{minutes}.mp4", "w") as container:
        stream = container.add_stream("mpeg4", FRAME_RATE)
        stream.codec_context.width, stream.codec_context.height = images[0].size
        for index in range(minutes * 60 * FRAME_RATE):
            container.mux(stream.encode(av.VideoFrame.from_image(images[index % len(images)])))
        container.mux(stream.encode(None))
    return path


def write_large_image(side):
    if not (path := WORK / f"memory-{side}px.jpg").exists():
        Image.open(sample_paths("visdrone", 1)[0]).resize((side, side), Image.Resampling.NEAREST).save(path)
    return path


def print_measurement(name, source, *options):
    shutil.rmtree(output_directory := WORK / "detections", ignore_errors=True)
    command = (OURS / "yolov3", "detect", source, *options, "--save", "pictures,parquet", "--out", output_directory)
    print_row(name, *measure_seconds_and_megabytes(*command))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="smaller inputs")
    parser.add_argument("--only", choices=["count", "size"], help="vary only the number of images, or only their size")
    args = parser.parse_args()
    print_header("Source", "Seconds", "Peak MB")
    if args.only != "count":
        weights = save_random_checkpoint(LITE_BACKBONE, WORK / "lite.safetensors")
        for side in (4800,) if args.quick else (3200, 20_000):
            print_measurement(
                f"{side:,} x {side:,} px, unscaled, `lite`",
                write_large_image(side),
                "--weights",
                weights,
                "--size",
                side,
            )
    if args.only != "size":
        # A small model on small images: a leak per image does not depend on their size.
        weights = save_random_checkpoint("test_resnet", WORK / "small.safetensors")
        options = ("--weights", weights, "--size", 32, "--batch", 64)
        images = [Image.open(path).convert("RGB").resize((64, 48)) for path in sample_paths("voc100", 25)]
        for count in (1000,) if args.quick else (10_000, 100_000):
            print_measurement(f"{count:,} images", write_image_directory(count, images), *options)
        for minutes in (1,) if args.quick else (6, 60):
            print_measurement(f"{minutes} minutes of video", write_video(minutes, images), *options)


if __name__ == "__main__":
    main()
