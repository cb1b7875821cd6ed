"""Learns what each kind of label error looks like beside this detector's output.

Out-of-sample detections do not depend on an image's labels, so errors can be simulated after the fact. One logistic
regression per kind separates the simulated errors from the actual labels, most of which are correct. Its odds are a
likelihood ratio, which is comparable across kinds, classes and detectors.
"""

from typing import NamedTuple

import numpy as np

from yolodata.analysis.calibration import fit_logistic_regression
from yolodata.analysis.label_error_priors import PRIOR_WEIGHTS
from yolodata.analysis.label_error_simulation import ErrorSimulator
from yolodata.analysis.label_evidence import Features, LabelEvidence, Scene, stack_features
from yolodata.core.arrays import Bools, Floats
from yolodata.structures.findings import FindingKind

LABEL_KINDS: tuple[FindingKind, ...] = ("wrong-class", "bad-box", "spurious")
_MAX_FITTED_ROWS = 30_000
_PRIOR_PRECISION = 10.0
_FITTING_ROUNDS = 3
_MAX_LOGIT = 25
_RECALL_LEVELS = np.linspace(0.25, 0.9, 14)
_COUNT_MARGIN = 6
"""Keeps a threshold of low recall from being chosen only because no actual row happens to pass it."""
_PRIOR_RATE, _PRIOR_LABEL_COUNT, _MAX_RATE = 0.03, 30, 2.0


class ErrorProbabilities(NamedTuple):
    label: Floats
    """(boxes, len(LABEL_KINDS)) the probability of each kind of error."""
    missing: Floats
    """(detections,) the probability that the detection is an unlabeled object."""
    evidence: LabelEvidence
    error_rate: float
    """The estimated number of errors per audited label, those that leave no evidence included."""


class _Simulation(NamedTuple):
    features: Floats
    """(m, k)"""
    num_trials: int
    """The number of simulated errors, those that left no row in `features` included."""
    prior_weights: Floats
    """(k,)"""


def estimate_error_probabilities(scene: Scene, audited_mask: Bools) -> ErrorProbabilities:
    """Score the labels in `audited_mask` (boxes,), and the detections that have no label."""
    rng, num_labels = np.random.default_rng(0), int(audited_mask.sum())
    simulator, evidence = ErrorSimulator(scene, audited_mask, rng), scene.describe_labels()
    label, label_rate = np.zeros((len(scene.boxes), len(LABEL_KINDS))), 0.0
    simulations = {
        index: _Simulation(features, len(features), _get_prior_weights(kind, evidence.features))
        for index, kind in enumerate(LABEL_KINDS)
        if len(features := simulator.simulate_label_errors(kind, evidence.mean_support))
    }
    if simulations:
        actual = stack_features(evidence.features)[audited_mask]
        posteriors, label_rate = _fit_mixture(actual, list(simulations.values()), num_labels, rng)
        label[np.ix_(audited_mask, list(simulations))] = posteriors

    unlabeled_mask, detection_features = scene.find_unlabeled_detections(), scene.describe_detections()
    simulation = _Simulation(*simulator.simulate_missing(), _get_prior_weights("missing", detection_features))
    actual, missing = stack_features(detection_features)[unlabeled_mask], np.zeros(len(unlabeled_mask))
    posteriors, missing_rate = _fit_mixture(actual, [simulation], num_labels, rng)
    missing[unlabeled_mask] = posteriors[:, 0]
    return ErrorProbabilities(label, missing, evidence, min(label_rate, 1) + missing_rate)


def _get_prior_weights(kind: FindingKind, features: Features) -> Floats:
    return np.array([PRIOR_WEIGHTS[kind].get(name, 0.0) for name in features], float)


def _fit_mixture(
    actual: Floats, simulations: list[_Simulation], num_labels: int, rng: np.random.Generator
) -> tuple[Floats, float]:
    """Return the posteriors (n, kinds) of the rows `actual` (n, k), and the errors of all those kinds per label.

    The actual rows contain errors too. Each round therefore weights them by their probability of being correct under
    the previous round's model, beginning with the prior.
    """
    fitted_rows = rng.permutation(len(actual))[:_MAX_FITTED_ROWS]
    all_simulated = np.concatenate([simulation.features for simulation in simulations])
    num_trials = sum(simulation.num_trials for simulation in simulations)

    def compute_posteriors(weights: Floats) -> tuple[Floats, float]:
        ratios, simulated_ratios = (np.exp((rows @ weights).clip(max=_MAX_LOGIT)) for rows in (actual, all_simulated))
        rate = _estimate_rate(ratios.sum(1), simulated_ratios.sum(1), num_trials, num_labels)
        smoothed_rate = (rate * num_labels + _PRIOR_RATE * _PRIOR_LABEL_COUNT) / (num_labels + _PRIOR_LABEL_COUNT)
        odds = ratios * smoothed_rate / len(simulations)
        return odds / (1 + odds.sum(1, keepdims=True)), rate

    def fit_kind(simulation: _Simulation, correct_probability: Floats) -> Floats:
        # With this weight, the simulated errors stand for one error per label, so the odds are per unit of error rate.
        trial_weight = num_labels * (len(fitted_rows) + 1) / (len(actual) + 1) / max(simulation.num_trials, 1)
        return fit_logistic_regression(
            np.concatenate([actual[fitted_rows], simulation.features]),
            np.repeat([0.0, 1.0], [len(fitted_rows), len(simulation.features)]),
            np.concatenate([correct_probability[fitted_rows], np.full(len(simulation.features), trial_weight)]),
            simulation.prior_weights,
            _PRIOR_PRECISION,
        )

    posteriors, rate = compute_posteriors(np.stack([simulation.prior_weights for simulation in simulations], axis=1))
    for _ in range(_FITTING_ROUNDS):
        weights = [fit_kind(simulation, 1 - posteriors.sum(1)) for simulation in simulations]
        posteriors, rate = compute_posteriors(np.stack(weights, axis=1))
    return posteriors, rate


def _estimate_rate(actual_scores: Floats, simulated_scores: Floats, num_trials: int, num_labels: int) -> float:
    """Return the errors per label.

    If a threshold passes a fraction r of the simulated errors and c actual rows, there are at most about c / r errors.
    The threshold with the tightest such bound, allowing for the sampling noise of c, gives the estimate.
    """
    if len(simulated_scores) == 0:
        return 0.0
    thresholds = np.quantile(simulated_scores, 1 - _RECALL_LEVELS, method="lower")
    recalls = (simulated_scores >= thresholds[:, None]).sum(1) / num_trials
    counts = np.array([np.count_nonzero(actual_scores >= threshold) for threshold in thresholds])
    best = ((counts + 2 * np.sqrt(counts) + _COUNT_MARGIN) / recalls).argmin()
    return min(float(counts[best] / recalls[best]) / max(num_labels, 1), _MAX_RATE)
