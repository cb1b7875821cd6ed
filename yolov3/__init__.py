"""Train and run YOLOv3 on a yolodata manifest. See docs/python-api.md."""

from typing import TYPE_CHECKING

from yolodata.lazy import lazy_names

if TYPE_CHECKING:
    from yolov3.evaluation import evaluate
    from yolov3.export import export_model
    from yolov3.inference.detector import Detector
    from yolov3.inference.result import Detection, Result
    from yolov3.training.events import Observer
    from yolov3.training.settings import Recipe, TrainSettings
    from yolov3.training.start import resume, train
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "evaluation": ("evaluate",),
            "export": ("export_model",),
            "inference.detector": ("Detector",),
            "inference.result": ("Detection", "Result"),
            "training.events": ("Observer",),
            "training.settings": ("Recipe", "TrainSettings"),
            "training.start": ("resume", "train"),
        },
    )

__all__ = [
    "Detection",
    "Detector",
    "Observer",
    "Recipe",
    "Result",
    "TrainSettings",
    "evaluate",
    "export_model",
    "resume",
    "train",
]
