import torch

from morrow.extend import TorchModel


def network(context, horizon):
    return torch.nn.Linear(context, horizon)


OUTSIDE = TorchModel(network)
