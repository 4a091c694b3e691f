"""The network that fills gaps."""

from torch import Tensor, nn


class Imputer(nn.Module):
    """`terms` [n, T] and `signs` [n, S] → a correction [n]: the terms' sum, each times a gate.

    The terms carry the size of things, so the network only says which to trust. Untrained, it gives 0.
    """

    def __init__(self, terms: int, signs: int, width: int = 64) -> None:
        super().__init__()
        self.reader = nn.Sequential(nn.Linear(signs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.gates = nn.Linear(width, terms)
        for parameter in self.gates.parameters():
            nn.init.zeros_(parameter)

    def forward(self, terms: Tensor, signs: Tensor) -> Tensor:
        return 0.25 * (self.gates(self.reader(signs)) * terms).sum(-1)
