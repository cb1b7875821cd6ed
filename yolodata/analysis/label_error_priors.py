"""The prior weights of the label error models, by kind and by feature of `label_evidence`. Omitted weights are 0.

They are a pooled fit to simulated errors on raccoon, voc100 and cells, beside real and simulated detectors. They
dominate on a few hundred labels, and yield to the dataset's own fit on thousands.
"""

from yolodata.structures.findings import FindingKind

PRIOR_WEIGHTS: dict[FindingKind, dict[str, float]] = {
    "wrong-class": {
        "intercept": -0.1,
        "loose_support": -0.3,
        "medium_support": -2.2,
        "log_loose_support": -1.4,
        "log_medium_support": -4.1,
        "log_tight_support": -0.8,
        "confidence": -0.4,
        "misfit": -0.3,
        "rival_support": 3.2,
        "log_rival_support": 2.9,
        "image_support": 1.0,
        "neighbor_overlap": 0.3,
    },
    "bad-box": {
        "intercept": -0.6,
        "loose_support": 0.7,
        "medium_support": 0.7,
        "tight_support": -3.2,
        "log_loose_support": 2.3,
        "log_medium_support": -1.6,
        "log_tight_support": -5.6,
        "misfit": 3.2,
        "gross_misfit": -0.3,
        "rival_support": -0.3,
        "image_support": 3.6,
        "aspect_deviation": 0.8,
        "neighbor_overlap": 0.3,
    },
    "spurious": {
        "intercept": 4.0,
        "loose_support": -1.1,
        "medium_support": 0.3,
        "tight_support": -1.5,
        "log_loose_support": -2.2,
        "log_medium_support": -3.4,
        "log_tight_support": -2.7,
        "confidence": 0.3,
        "misfit": 0.7,
        "gross_misfit": -0.6,
        "rival_support": -0.4,
        "log_rival_support": -3.8,
        "image_support": 2.8,
        "size": -0.9,
        "size_deviation": -0.9,
        "neighbor_overlap": 1.0,
    },
    "missing": {
        "intercept": 1.1,
        "probability": 0.8,
        "logit": 3.0,
        "label_iou": 0.3,
        "high_label_iou": -2.2,
        "inside_label": -2.3,
        "around_label": -0.3,
        "stronger_iou": -0.6,
        "stronger_containment": 1.2,
        "no_labels": 4.8,
        "clutter": -1.2,
        "size": 0.9,
        "shape_deviation": -0.7,
    },
}
