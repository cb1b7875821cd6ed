"""What to do next, from an evaluation's metrics."""

from yolodata.evaluation.comparison import Comparison
from yolodata.evaluation.metrics import Metrics

_MIN_AP_GAIN = 0.01
_MAX_INTERVAL_WIDTH = 0.15
_MIN_SMALL_FRACTION, _MAX_SMALL_AP_RATIO = 0.2, 0.6
_MAX_WEAK_CLASS_RATIO = 0.5
_REMEDIES = {
    "classification": "Confusion between classes costs the most ({gain}): see confusion.png, and audit the labels for "
    "wrong classes or merge classes that look alike.",
    "localization": "Imprecise boxes cost the most ({gain}): train longer or at a larger input size, and audit the "
    "labels for loose boxes.",
    "both": "Detections with a wrong class and a poor box cost the most ({gain}): train longer.",
    "duplicate": "Duplicate detections cost the most ({gain}): lower the NMS threshold.",
    "background": "Detections on background cost the most ({gain}): audit the labels, as these may be unlabeled "
    "objects, and otherwise add training images of such backgrounds.",
    "missed": "Missed objects cost the most ({gain}): train longer, and add training images like those with the most "
    "misses.",
}


def write_advice(metrics: Metrics, comparison: Comparison | None = None) -> str:
    """Return one or two sentences: the costliest error type with its remedy, then the most relevant caveat."""
    if metrics.mean("ap50") == 0:
        return (
            "No detection is correct. Train for longer, or check that the predictions use this manifest's images, "
            "classes and pixel coordinates."
        )
    if comparison:
        return f"{_describe_comparison(comparison)} {_describe_costliest_error(metrics)}"
    return f"{_describe_costliest_error(metrics)} {_describe_weakness(metrics)}".strip()


def _describe_comparison(comparison: Comparison) -> str:
    if not comparison.is_significant:
        return "These images do not show that either model is better."
    return f"{'This' if comparison.map50_difference > 0 else 'The other'} model is better, beyond sampling noise."


def _describe_costliest_error(metrics: Metrics) -> str:
    name, summary = max(metrics.errors.items(), key=lambda item: item[1].ap_gain)
    if summary.ap_gain < _MIN_AP_GAIN:
        return f"No error type costs {_MIN_AP_GAIN} of COCO AP50: confirm the result on new, harder images."
    is_truncated = metrics.predictions.score.min() >= 0.1
    if name == "missed" and is_truncated:
        return (
            f"Missed objects cost the most ({summary.ap_gain:.3f} COCO AP50), but the lowest score is "
            f"{metrics.predictions.score.min():.2f}: save detections down to about 0.001, which AP includes."
        )
    return _REMEDIES[name].format(gain=f"{summary.ap_gain:.3f} COCO AP50")


def _describe_weakness(metrics: Metrics) -> str:
    small, medium, large = metrics.per_size.values()
    larger_ap = max(medium.ap50_coco or 0, large.ap50_coco or 0)
    is_common = small.boxes >= _MIN_SMALL_FRACTION * metrics.pooled_curve.num_gt
    if is_common and (small.ap50_coco or 0) < _MAX_SMALL_AP_RATIO * larger_ap:
        return f"Small objects reach only {small.ap50_coco:.2f} COCO AP50, so a larger input size should help."
    name, score = min(metrics.per_class.items(), key=lambda item: item[1].ap50)
    if score.ap50 < _MAX_WEAK_CLASS_RATIO * metrics.mean("ap50"):
        return f"The weakest class is '{name}' ({score.ap50:.2f} VOC12 AP50), so add examples of it first."
    if (interval := metrics.map50_interval) and interval[1] - interval[0] > _MAX_INTERVAL_WIDTH:
        return f"The interval is {interval[1] - interval[0]:.2f} wide, so label more images before comparing models."
    return ""
