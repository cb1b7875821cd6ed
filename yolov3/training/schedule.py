"""The learning rate and the EMA weight as functions of training progress."""

_FINAL_LR_FACTOR = 0.02
_MAX_WARM_UP_STEPS = 500
_MIN_EMA_WEIGHT = 2e-4


def compute_lr_factor(progress: float, step_count: int, warm_up_fraction: float) -> float:
    """Return the multiplier of the base learning rates: linear warm-up, then linear decay.

    Args:
        progress: The completed fraction of the schedule, from 0 to 1.
        step_count: The number of completed optimizer steps.
        warm_up_fraction: The fraction of the schedule over which the rate rises, unless 500 steps end first.
    """
    warm_up_progress = progress / warm_up_fraction if warm_up_fraction else 1.0
    warm_up = min(1.0, max(warm_up_progress, (step_count + 1) / _MAX_WARM_UP_STEPS))
    return warm_up * (1 - (1 - _FINAL_LR_FACTOR) * min(progress, 1))


def compute_ema_weight(step_count: int) -> float:
    """Return the weight of the model after `step_count` + 1 steps. The EMA spans about the last tenth of the steps."""
    return max(10 / (step_count + 10), _MIN_EMA_WEIGHT)
