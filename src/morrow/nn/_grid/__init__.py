"""Building blocks for grids that change over time."""

from morrow.nn._grid.autoencoder import UniSTNetwork
from morrow.nn._grid.config import UniSTConfig
from morrow.nn._grid.embedding import GridEmbedding, GridPatchEmbedding, GridTimeEmbedding
from morrow.nn._grid.masks import GridMask
from morrow.nn._grid.positions import GridPositions, sincos_1d, sincos_2d
from morrow.nn._grid.prompts import MemoryPool

__all__ = [
    "GridEmbedding",
    "GridMask",
    "GridPatchEmbedding",
    "GridPositions",
    "GridTimeEmbedding",
    "MemoryPool",
    "UniSTConfig",
    "UniSTNetwork",
    "sincos_1d",
    "sincos_2d",
]
