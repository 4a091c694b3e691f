"""The published building blocks, as plain `torch.nn.Module`s for people who build their own networks.

Shapes: B windows, L steps, C channels, N tokens, P steps in a patch, D features, h heads of e features,
M calendar marks and H steps ahead.
"""

from morrow.nn._attention import Attention, ScoreCarry
from morrow.nn._dropout import Dropout
from morrow.nn._embedding import DataEmbedding, ValueEmbedding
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
    "InstanceNorm",
    "LearnedPositions",
    "PatchEmbedding",
    "Patching",
    "ProbSparseAttention",
    "ScoreCarry",
    "SinusoidalPositions",
    "ValueEmbedding",
    "calendar_marks",
]
