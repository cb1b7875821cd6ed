"""The `yolov3` command."""

from yolo_cli import model_commands
from yolo_cli.app import make_app, run_app

app = make_app(
    "Train YOLOv3 on a yolodata manifest, evaluate it, detect with it, and export it.",
    model_commands,
    first_commands=("train", "detect", "eval"),
)


def main() -> None:
    run_app(app)


if __name__ == "__main__":
    main()
