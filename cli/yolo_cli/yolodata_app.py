"""The `yolodata` command."""

import os

from yolo_cli import data_commands
from yolo_cli.app import make_app, run_app

app = make_app(
    "Detection labels to a checked manifest, statistics, anchors and YOLOv3 targets.",
    data_commands,
    first_commands=("convert", "anchors", "stats", "check", "split", "edit"),
)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Idle OpenBLAS threads spin during start-up.
    run_app(app)


if __name__ == "__main__":
    main()
