"""Muon (Jordan et al. 2024) for convolutions and linear layers, and AdamW for other parameters."""

from collections import defaultdict
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from mmlesion.registry import OPTIMIZERS

# Coefficients of a polynomial that drives all singular values toward 1 in few iterations.
_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315
# Output layers have a smaller dimension than this, and train better with AdamW.
_MIN_MATRIX_DIM = 16


@OPTIMIZERS.register_module()
class MuonAdamW(torch.optim.AdamW):
    """Muon for convolutions and linear layers, and AdamW for all other parameters.

    A weight matrix is updated with its orthogonalized momentum, scaled to the magnitude of an AdamW
    update, so that both use one learning rate and weight decay. The arguments of torch's ``AdamW``
    are also accepted.

    torch's Muon supports neither convolutions nor the other parameters. timm's orthogonalizes in
    bfloat16, which is many times slower on a CPU without bfloat16 support.

    Args:
        params: Set by the runner.
        iterations: Newton-Schulz iterations per step. Defaults to 3.
    """

    def __init__(self, params: Any, *, iterations: int = 3, **adamw_options: Any) -> None:
        super().__init__(params, **adamw_options)
        self.iterations = iterations
        # Fused AdamW unscales float16 gradients itself, which would skip the Muon matrices.
        self._step_supports_amp_scaling = False

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update the weight matrices with Muon, then the other parameters with AdamW."""
        muon_gradients = []
        for group in self.param_groups:
            matrices = [
                weight
                for weight in group["params"]
                if weight.grad is not None and _is_matrix(weight)
            ]
            if matrices:
                self._update_matrices(
                    matrices, group["lr"], group["betas"][0], group["weight_decay"]
                )
            muon_gradients += [(weight, weight.grad) for weight in matrices]
        for weight, _ in muon_gradients:
            weight.grad = None  # so that AdamW skips it
        super().step()
        for weight, gradient in muon_gradients:
            weight.grad = gradient

    def _update_matrices(
        self, weights: list[Tensor], learning_rate: float, beta: float, weight_decay: float
    ) -> None:
        for weight in weights:
            if not self.state[weight]:  # AdamW's load_state_dict requires a step entry
                self.state[weight].update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        gradients: Any = [weight.grad for weight in weights]
        momenta = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - beta)
        torch._foreach_mul_(weights, 1 - learning_rate * weight_decay)
        pairs_by_shape = defaultdict(list)
        for weight, nesterov_momentum in zip(
            weights, torch._foreach_lerp(gradients, momenta, beta), strict=True
        ):
            pairs_by_shape[weight.shape].append((weight, nesterov_momentum.flatten(1)))
        for shape, pairs in pairs_by_shape.items():
            updates = compute_orthogonalization(
                torch.stack([nesterov_momentum for _, nesterov_momentum in pairs]), self.iterations
            )
            scale = 0.2 * max(updates.shape[1:]) ** 0.5
            torch._foreach_sub_(
                [weight for weight, _ in pairs],
                list(updates.view(-1, *shape)),
                alpha=learning_rate * scale,
            )


def compute_orthogonalization(matrices: Tensor, iterations: int) -> Tensor:
    """Orthogonalize ``matrices`` ``[N, R, C]``: same singular vectors, singular values near 1."""
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    if matrices.shape[1] > matrices.shape[2]:
        return compute_orthogonalization(matrices.mT, iterations).mT.contiguous()
    # Each iteration multiplies by a polynomial in the small Gram matrix, so only the final product
    # involves the full [R, C] matrices.
    gram = matrices @ matrices.mT
    squared_norm = gram.diagonal(dim1=1, dim2=2).sum(1).clamp(min=1e-24)[:, None, None]
    gram = gram / squared_norm
    factors: list[Tensor] = []
    for remaining_iterations in reversed(range(iterations)):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        factors.insert(0, factor)
        if remaining_iterations:
            gram = factor @ gram @ factor
    return reduce(torch.matmul, factors) * squared_norm.rsqrt() @ matrices


def _is_matrix(weight: Tensor) -> bool:
    return weight.dim() > 1 and min(len(weight), weight.numel() // len(weight)) >= _MIN_MATRIX_DIM
