"""Everything that a run needs to carry on: weights, their average, the best ones, and the optimiser."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.optim.adamw import adamw

from morrow._core.errors import MorrowError
from morrow._core.files import atomic
from morrow._core.records import build
from morrow._training.run import Recipe

_EPSILON = 1e-6  # above rounding noise, which Adam would otherwise blow up where a gradient is truly zero


@dataclass
class Position:
    """How far a run has come. `progress` runs from 0 to 1 along the schedule."""

    step: int = 0
    progress: float = 0.0
    checks: int = 0
    stale_checks: int = 0
    best_loss: float | None = None
    best_step: int = 0
    finished: bool = False


class State:
    """The trainable parameters are views of one vector, so each update is a few passes over that vector."""

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        self.recipe, self.position = recipe, Position()
        self._parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self._statistics = {
            f"{path}.{name}": buffer
            for path, module in network.named_modules()
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d)
            for name, buffer in module.named_buffers()
        }
        self.weights = nn.utils.parameters_to_vector([p.detach().contiguous() for p in self._parameters])
        self.gradient = torch.zeros_like(self.weights)
        nn.utils.vector_to_parameters(self.weights, self._parameters)
        sizes = [parameter.numel() for parameter in self._parameters]
        for parameter, gradient in zip(self._parameters, self.gradient.split(sizes), strict=True):
            parameter.grad = gradient.view_as(parameter)
        self._moments = [torch.zeros_like(self.weights) for _ in range(2)]
        self._updates = self.weights.new_zeros(())
        self._average = self.weights.clone()
        self._best = {name: tensor.clone() for name, tensor in self._kept().items()}

    def update(self, rate: float) -> None:
        """Clip the gradient, take a fused AdamW step, and move the average."""
        recipe = self.recipe
        self.gradient.mul_((recipe.clip / (self.gradient.norm() + 1e-12)).clamp(max=1))
        first, second = self._moments
        adamw(
            [self.weights], [self.gradient], [first], [second], [], [self._updates],
            fused=True, amsgrad=False, maximize=False,
            beta1=0.9, beta2=0.99, eps=_EPSILON, lr=rate, weight_decay=recipe.weight_decay,
        )  # fmt: skip
        self.gradient.zero_()
        self.position.step += 1
        self._average.lerp_(self.weights, 1 / (1 + recipe.averaging * self.position.step))

    def swap_average(self) -> None:
        """Put the averaged weights into the network; a second call undoes it."""
        weights = self.weights.clone()
        self.weights.copy_(self._average)
        self._average.copy_(weights)

    def share_statistics(self) -> None:
        """Batch norms gather theirs in each process apart; the first's become everyone's."""
        for tensor in self._statistics.values():
            torch.distributed.broadcast(tensor, 0)

    def remember_best(self) -> None:
        for name, tensor in self._kept().items():
            self._best[name].copy_(tensor)

    def release(self) -> None:
        """Leave the best weights in the network, each in storage of its own."""
        for name, tensor in self._kept().items():
            tensor.copy_(self._best[name])
        for parameter in self._parameters:
            parameter.data, parameter.grad = parameter.data.clone(), None

    def save(self, path: Path) -> None:
        with atomic(path) as draft:
            facts = {"position": json.dumps(asdict(self.position))}
            draft.write_bytes(safetensors.torch.save(self._tensors(), facts))

    def restore(self, path: Path) -> None:
        try:
            with safetensors.safe_open(path, "pt") as file:
                for name, tensor in self._tensors().items():
                    tensor.copy_(file.get_tensor(name).view_as(tensor))
                self.position = build(Position, json.loads(file.metadata()["position"]))
        except (SafetensorError, RuntimeError, KeyError, ValueError, TypeError) as error:
            raise MorrowError(
                f"The checkpoint {path} is damaged or belongs to another fit. Run again without resume."
            ) from error

    def _kept(self) -> dict[str, Tensor]:
        return {"weights": self.weights, **self._statistics}

    def _tensors(self) -> dict[str, Tensor]:
        best = {f"best.{name}": tensor for name, tensor in self._best.items()}
        optimiser = {"first": self._moments[0], "second": self._moments[1], "updates": self._updates}
        return {**self._kept(), **best, **optimiser, "average": self._average}
