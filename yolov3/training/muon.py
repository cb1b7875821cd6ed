"""Muon for convolution kernels, on timm's Newton-Schulz iteration and update scaling."""

from collections import defaultdict
from typing import Any

import torch
from timm.optim.muon import get_lr_scale, zeropower_via_newtonschulz
from torch import Tensor

_MOMENTUM = 0.95
_NEWTON_SCHULZ_STEPS = 5
_NEWTON_SCHULZ_COEFFICIENTS = [(3.4445, -4.7750, 2.0315)]
_MIN_CHOLESKY_ASPECT_RATIO = 2
_GRAM_DAMPING, _MIN_GRAM_DIAGONAL = 1e-6, 1e-24
"""Keep the Gram matrix positive definite. The first is relative to its trace, and the second covers a zero gradient."""


class Muon(torch.optim.Optimizer):
    """Computes the update of `timm.optim.Muon(nesterov=True, ns_coefficients="original")`.

    timm's and torch's classes orthogonalize one kernel at a time and always in bfloat16, which most CPUs emulate, and
    they need a host synchronization to skip a step. This one batches the kernels of one shape, takes a dtype, and
    reads `found_inf` on the device, as the fused AdamW does.

    Args:
        param_groups: Groups with `params` of 2 or 4 dimensions, `lr` (a float or a scalar tensor) and `weight_decay`.
        dtype: The dtype of the Newton-Schulz iteration.
        use_cholesky: Iterate on smaller matrices, in float32. It reads a status on the host, so it is for a CPU.
    """

    def __init__(self, param_groups: list[dict[str, Any]], dtype: torch.dtype, *, use_cholesky: bool = False) -> None:
        groups_by_shape = []
        for group in param_groups:
            parameters_by_shape = defaultdict(list)
            for parameter in group["params"]:
                parameters_by_shape[parameter.shape].append(parameter)
            groups_by_shape += [group | {"params": parameters} for parameters in parameters_by_shape.values()]
        super().__init__(groups_by_shape, {})
        self.dtype, self.use_cholesky = dtype, use_cholesky
        self.found_inf: Tensor | None = None
        """A scalar that is nonzero if the gradients are not finite, which skips the step."""
        self._momenta = [_stack_matrices(group["params"]).zero_() for group in self.param_groups]
        for group, momenta in zip(self.param_groups, self._momenta, strict=True):
            for parameter, momentum in zip(group["params"], _unstack_matrices(momenta, group["params"]), strict=True):
                self.state[parameter] = {"momentum_buffer": momentum}

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update every parameter from its gradient."""
        step_weight = 1.0 if self.found_inf is None else (self.found_inf == 0).float()
        momentum_weight = (1 - _MOMENTUM) * step_weight
        for group, momenta in zip(self.param_groups, self._momenta, strict=True):
            parameters, learning_rate = group["params"], group["lr"] * step_weight
            gradients = _stack_matrices([torch.zeros_like(p) if p.grad is None else p.grad for p in parameters])
            momenta.lerp_(gradients.nan_to_num_(0, 0, 0), momentum_weight)
            directions = self._orthogonalize(gradients.lerp_(momenta, _MOMENTUM))
            updates = gradients.copy_(directions).mul_(-get_lr_scale(directions.shape) * learning_rate)
            torch._foreach_mul_(parameters, 1 - learning_rate * group["weight_decay"])
            torch._foreach_add_(parameters, _unstack_matrices(updates, parameters))

    def _orthogonalize(self, matrices: Tensor) -> Tensor:
        short_side, long_side = sorted(matrices.shape[1:])
        if self.use_cholesky and long_side >= _MIN_CHOLESKY_ASPECT_RATIO * short_side:
            return _orthogonalize_by_cholesky(matrices)
        return _run_newton_schulz(matrices, self.dtype)


def _run_newton_schulz(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    return zeropower_via_newtonschulz(matrices, _NEWTON_SCHULZ_STEPS, _NEWTON_SCHULZ_COEFFICIENTS, dtype=dtype)


def _orthogonalize_by_cholesky(matrices: Tensor) -> Tensor:
    """Return the Newton-Schulz result for float32 `matrices` (n, rows, columns), iterating on square ones.

    A wide X is L Q, where L is the Cholesky factor of X X^T and Q has orthonormal rows. So f(X) = f(L) L^-1 X, which
    for a 3x3 kernel takes half of the multiplications.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize_by_cholesky(matrices.mT).mT
    gram = matrices @ matrices.mT
    diagonal = gram.diagonal(dim1=1, dim2=2)
    diagonal += _GRAM_DAMPING * diagonal.sum(1, keepdim=True) + _MIN_GRAM_DIAGONAL
    factors, error_codes = torch.linalg.cholesky_ex(gram)
    if error_codes.any():
        return _run_newton_schulz(matrices, torch.float32)
    orthogonal_factors = _run_newton_schulz(factors, torch.float32)
    transforms: Tensor = torch.linalg.solve_triangular(factors, orthogonal_factors, upper=False, left=False)
    return transforms @ matrices


def _stack_matrices(kernels: list[Tensor]) -> Tensor:
    """Return a copy (n, out_channels, fan_in) of `kernels`, with columns in channels-last order."""
    return torch.stack([kernel.detach().movedim(1, -1).flatten(1) for kernel in kernels])


def _unstack_matrices(matrices: Tensor, kernels: list[Tensor]) -> tuple[Tensor, ...]:
    """Return views of `matrices` (n, out_channels, fan_in) with the shape of `kernels`."""
    return torch.unbind(matrices.unflatten(2, kernels[0].movedim(1, -1).shape[1:]).movedim(-1, 2))
