"""The published building blocks, as plain `torch.nn.Module`s for people who build their own networks.

Shapes: B windows, L steps, C channels, N tokens, P steps in a patch, D features, h heads of e features,
M calendar marks and H steps ahead.
"""

from morrow.nn._attention import Attention, ScoreCarry
from morrow.nn._dropout import Dropout
from morrow.nn._embedding import DataEmbedding, ValueEmbedding
from morrow.nn._grid import (
    GridEmbedding,
    GridMask,
    GridPatchEmbedding,
    GridPositions,
    GridTimeEmbedding,
    MemoryPool,
    UniSTConfig,
    UniSTNetwork,
    sincos_1d,
    sincos_2d,
)
from morrow.nn._layers import DecoderLayer, Distilling, EncoderLayer, FeedForward
from morrow.nn._marks import calendar_marks
from morrow.nn._normalisation import InstanceNorm
from morrow.nn._patches import FlattenHead, PatchEmbedding, Patching
from morrow.nn._positions import LearnedPositions, SinusoidalPositions
from morrow.nn._sparse import ProbSparseAttention

__all__ = [
    "Attention",
    "DataEmbedding",
    "DecoderLayer",
    "Distilling",
    "Dropout",
    "EncoderLayer",
    "FeedForward",
    "FlattenHead",
    "GridEmbedding",
    "GridMask",
    "GridPatchEmbedding",
    "GridPositions",
    "GridTimeEmbedding",
    "InstanceNorm",
    "LearnedPositions",
    "MemoryPool",
    "PatchEmbedding",
    "Patching",
    "ProbSparseAttention",
    "ScoreCarry",
    "SinusoidalPositions",
    "UniSTConfig",
    "UniSTNetwork",
    "ValueEmbedding",
    "calendar_marks",
    "sincos_1d",
    "sincos_2d",
]
