"""Validating a predictor that is dear to run: on as many windows as the time allows, drawn at random."""

import math
from dataclasses import dataclass, replace

import numpy as np

from morrow._core import policy
from morrow._core.forecast import Forecast
from morrow._core.panel import Panel
from morrow._scoring import Validation
from morrow._training.run import Budget
from morrow.models._contract import Predictor


def prior_weight(panel: Panel) -> float:
    """A pretrained model's in a blend. It reads 16 steps at a time, and so makes less of a short history."""
    lengths = np.log(policy.PRETRAINED_LENGTHS)
    return float(np.interp(np.log1p(panel.typical_length), lengths, policy.PRETRAINED_PRIOR))


def trust_in(sample: Validation) -> float:
    """How far it may move a prior, from 0 to 1."""
    return sample.periods / (sample.periods + policy.PRETRAINED_DOUBT)


@dataclass(frozen=True)
class Sampled:
    """`forecast` is of the validation windows `kept`. `beaten` are the other contexts that were tried."""

    predictor: Predictor
    kept: np.ndarray
    forecast: Forecast
    beaten: tuple[int, ...] = ()

    @classmethod
    def of(cls, predictor: Predictor, validation: Validation, budget: Budget) -> "Sampled":
        """The best of `predictor` and its variants. A variant must win by more than chance would give."""
        variants, before = predictor.variants(), budget.remaining()
        spare = sum(ratio for one in variants if (ratio := one.context / predictor.context) < 1)
        best = cls(predictor, *_while_time_lasts(predictor, validation, budget.share(1 / (1 + spare))))
        sample, seconds = validation[best.kept], 0.0 if math.isinf(before) else before - budget.remaining()
        for variant in variants:
            if seconds * variant.context / predictor.context > 1.5 * budget.remaining():
                continue
            forecast, margin = sample.forecast(variant), policy.VARIANT_MARGIN / math.sqrt(sample.periods)
            if budget.world.largest(sample.loss(forecast) - (1 - margin) * sample.loss(best.forecast)) < 0:
                best = cls(variant, best.kept, forecast, (*best.beaten, best.predictor.context))
            else:
                best = replace(best, beaten=(*best.beaten, variant.context))
        return best

    def note(self, windows: int) -> str:
        """For the leaderboard, given how many `windows` there were."""
        parts = []
        if len(self.kept) < windows:
            parts.append(f"was validated on a sample, {len(self.kept):,} of {windows:,} windows")
        if self.beaten:
            others = " and ".join(f"{context:,}" for context in self.beaten)
            parts.append(f"reads {self.predictor.context:,} steps, chosen over {others}")
        return "; it ".join(parts)


def _while_time_lasts(
    predictor: Predictor, validation: Validation, budget: Budget
) -> tuple[np.ndarray, Forecast]:
    """Whole blocks, since a part of one costs as much; and always at least one."""
    blocks = predictor.blocks(validation.windows)
    most = policy.PRETRAINED_WINDOWS if math.isinf(before := budget.remaining()) else math.inf
    kept, parts = list[int](), []
    for block in np.random.default_rng(0).permutation(np.unique(blocks))[: policy.PRETRAINED_BLOCKS]:
        own = np.flatnonzero(blocks == block)
        parts.append(validation[own].forecast(predictor))
        kept.extend(own)
        left = budget.remaining()
        if len(kept) >= most or left <= 0 or left < (before - left) / len(parts) / 2:
            break
    return np.sort(kept), Forecast.concatenate(parts, len(kept))[np.argsort(kept)]
