"""Logistic regression, fitted to convergence, so that it has no schedule and no seed."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear

MAX_ITERATIONS = 200


def fit_logistic(
    inputs: Tensor, targets: Tensor, shares: Tensor, classes: int, penalty: float
) -> tuple[Tensor, Tensor]:
    """Minimise the weighted cross-entropy, plus `penalty` / 2 times the squared weights.

    Args:
        inputs: [N, D].
        targets: Class ids [N].
        shares: Each row's part in the loss [N]. They sum to 1.

    Returns:
        Weights [C, D] and biases [C].
    """
    # Centring changes only the biases, and shortens the search.
    centre = shares @ inputs
    inputs = inputs - centre
    weight = torch.zeros(classes, inputs.shape[1], requires_grad=True)
    bias = torch.zeros(classes, requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [weight, bias], max_iter=MAX_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def evaluate() -> Tensor:
        optimiser.zero_grad()
        losses = cross_entropy(linear(inputs, weight, bias), targets, reduction="none")
        loss = shares @ losses + penalty / 2 * weight.square().sum()
        loss.backward()
        return loss.detach()

    optimiser.step(evaluate)
    return weight.detach(), (bias - weight @ centre).detach()
