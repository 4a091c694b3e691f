"""Gradient-boosted trees, shared by all series and all steps ahead.

LightGBM grows them. They are kept as three arrays and walked in array code, so that a model file holds only
numbers, and a forecast can be exported.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from morrow._core.arrays import (
    Array,
    double,
    filled,
    last_observed,
    namespace,
    observed_mean,
    picked,
    placed_like,
    ratio,
    single,
)
from morrow._core.calendar import FIELDS
from morrow._core.forecast import DECILES, Forecast, normal_scores
from morrow._core.messages import MorrowError
from morrow._core.sampling import Sampler
from morrow._core.windows import Windows
from morrow._training.run import Budget
from morrow.models._contract import Model, Predictor, Saved, Task, Traits, option
from morrow.models._features import Scale, Shape, as_forecast, within_reach

_DEPTH = 6
_OUTPUTS = 4  # the median, the ends of the 80 % interval, and the mean
_MISSING = -1000.0
_GRID = 256  # features are rounded to this many parts of 1, so that no split hangs on a last bit
_LONGEST, _LONGEST_YEAR = 2200, 2
_STEPS_OF_A_WINDOW = 6
_MOST_ROWS, _ROWS_A_SECOND, _VALUES_A_SECOND, _FEWEST_ROWS = 160_000, 16_000, 4_000_000, 60
_PATIENCE, _SIDE_TREES = 15, 25
_LARGEST = 30.0  # spreads
_WALKED_AT_ONCE = 1 << 15
_WIDTHS = np.abs(normal_scores(DECILES) / normal_scores([0.9])) ** 1.15  # errors have heavy tails


@dataclass(frozen=True, kw_only=True)
class Trees(Model):
    """Gradient-boosted trees (LightGBM) on lags, the calendar and all covariates, for promotions and prices.

    They correct a linear regression, which carries trends further than trees can.
    """

    name: ClassVar[str] = "trees"
    traits: ClassVar[Traits] = Traits(reads=("known", "past", "static"), exportable=True)

    trees: int = option(250, "The most trees for the median. Validation may stop sooner.", 1, 5000)
    rate: float = option(0.1, "The learning rate.", 1e-3, 1)

    def fit(self, task: Task) -> Predictor:
        seasons, length = task.train.calendar.seasons, task.train.typical_length
        wanted = max([64, *(min(12, _LONGEST // season) * season for season in seasons[:1])])
        if len(seasons) > 1 and 1.3 * seasons[1] < length and 2 * seasons[1] <= _LONGEST:
            wanted = max(wanted, _LONGEST_YEAR * seasons[1] + 4 * seasons[0])
        context = max(4, task.context or min(wanted, int(task.train.lengths.max())))
        shape = Shape.of(task.train, task.horizon, context, self.traits.reads)
        return _Boosted(self, shape, _untrained(_Features(shape).count(task))).updated(task)

    def restore(self, saved: Saved) -> Predictor:
        arrays, count = dict(saved.arrays), len(saved.arrays["leaves"])
        sizes = {name: array.shape for name, array in _untrained(len(arrays["linear"]), count).items()}
        fits = sizes == {name: array.shape for name, array in arrays.items()}
        if not (fits and arrays["splits"].min() >= 0 and arrays["splits"].max() <= len(arrays["linear"])):
            raise ValueError("the arrays do not describe trees")
        return _Boosted(self, saved.shape, arrays)


class _Features:
    """What the trees see of a window and a step ahead. Values are on an arcsinh scale of the recent history."""

    def __init__(self, shape: Shape) -> None:
        self.shape, context = shape, shape.context
        self.season = season = next((one for one in shape.seasons[:1] if one < context), 1)
        longer = [round(one / season) * season for one in shape.seasons[1:2]]
        self.periods = [season, *(one for one in longer if season < one < context)]
        self.recent = min(context, max(8 * season, 64) if season <= 48 else 2 * season)
        self.spans = sorted({min(span, context) for span in (3, max(min(season, 48), 6), self.recent // 2)})

    def count(self, task: Task) -> int:
        return int(self.of(Windows.last(task.train)[:1], np.zeros(1, int))[1].shape[2])

    def of(self, windows: Windows, steps: np.ndarray) -> tuple[Scale, Array]:
        """The scale, and float32 [n, steps, features] with NaN for what is missing."""
        history = windows.history(self.shape.context)
        xp, scale, whole = namespace(history), Scale.of(history[:, -self.recent :]), Scale.of(history)
        usable = scale.spread > 0
        scale = Scale(filled(scale.centre, whole.centre), xp.where(usable, scale.spread, whole.spread))
        values = xp.asinh(scale.inputs(history))
        shared, by_step = self._summary(values, scale), self._lags(values, steps)
        shared.append(single(observed_mean(double(history[:, -self.recent :] == 0), 1, True)))
        clock = single(windows.clock(0, self.shape.horizon)[:, steps])
        by_step += [clock[..., FIELDS.index(name), None] for name in self._fields()]
        if self.shape.known.width:
            by_step += self._known(windows, values[:, -self.recent :], steps)
        if self.shape.past.width:
            past = self.shape.past.encode(windows.past(self.spans[-1]))
            shared.append(past[:, -1] - observed_mean(past, 1))
        if self.shape.static.width:
            shared.append(self.shape.static.encode(windows.static()))
        columns = [xp.concat(shared, axis=1)[:, None][:, 0 * steps], *by_step]
        return scale, xp.round(xp.concat(columns, axis=2) * _GRID) / _GRID

    def _summary(self, values: Array, scale: Scale) -> list[Array]:
        xp, recent = namespace(values), values[:, -self.recent :]
        changes = xp.abs(recent[:, 1:] - recent[:, :-1])
        return [
            last_observed(values)[:, None],
            values[:, -3:-1],
            *(observed_mean(values[:, -span:], 1, True) for span in (*self.spans, self.shape.context)),
            *(observed_mean(changes[:, -span:], 1, True) for span in self.spans),
            xp.min(filled(recent), axis=1, keepdims=True),
            xp.max(filled(recent), axis=1, keepdims=True),
            single(ratio(scale.spread, xp.abs(scale.centre) + scale.spread)),
        ]

    def _lags(self, values: Array, steps: np.ndarray) -> list[Array]:
        """The same slot in earlier cycles, and how far the newest steps lay above theirs."""
        context, near = self.shape.context, placed_like(single((1 + steps[:, None]) ** -0.5), values)
        last = last_observed(values)[:, None, None]
        columns = [
            near + 0 * filled(last),
            near * last,
            near * observed_mean(values[:, -self.spans[0] :], 1)[:, None, None],
        ]

        def earlier(offsets: np.ndarray, period: int, count: int) -> Array:
            """[n, offsets, count], newest first."""
            newest = np.where(offsets < 0, offsets - period, offsets % period - period)
            position = context + newest[:, None] - period * np.arange(count)
            gaps = single(np.where(position < 0, np.nan, 0.0))
            return values[:, position.clip(0)] + placed_like(gaps, values)

        for period in self.periods:
            most = min(-(-context // period), 12)
            cycles, newest = (
                earlier(steps, period, most),
                np.arange(-self.spans[min(1, len(self.spans) - 1)], 0),
            )
            columns += [
                cycles[..., :2],
                *(observed_mean(cycles[..., :k], 2, True) for k in sorted({min(4, most), most})),
            ]
            above = values[:, newest] - observed_mean(earlier(newest, period, min(4, most)), 2)
            shifts = [observed_mean(above[:, -span:], 1)[:, None, None] for span in (1, len(newest))]
            columns += [shifts[0] * near, shifts[1] * near, shifts[1] + 0 * near]
            if period > 12:
                reach = self.season if period > self.season else 2
                around = [earlier((steps + k) % period, period, min(4, most)) for k in (-reach, reach)]
                columns += [observed_mean(side, 2, True) for side in around]
        return columns

    def _known(self, windows: Windows, recent: Array, steps: np.ndarray) -> list[Array]:
        """Each covariate, beside its usual value and its neighbours; and what it has meant for this series."""
        known = self.shape.known.encode(windows.known(self.recent, self.shape.horizon))
        xp, at = namespace(known), self.recent + steps
        usual = observed_mean(known[:, : self.recent], 1, True)
        before, ahead = filled(known[:, : self.recent] - usual), known[:, at] - usual
        recent = filled(recent - observed_mean(recent, 1, True))[..., None]
        slopes = xp.sum(before * recent, axis=1, keepdims=True) / (
            xp.sum(before**2, axis=1, keepdims=True) + 0.5
        )
        columns = [known[:, at], ahead, slopes * ahead]
        if self.shape.known.width <= 8:  # the step after must not depend on how many were asked for
            after = np.minimum(at + 1, known.shape[1] - 1)
            columns += [known[:, at] - known[:, other] for other in (at - 1, after, 0 * at + self.recent - 1)]
        return columns

    def _fields(self) -> list[str]:
        days = (self.shape.step_seconds or np.inf) / 86_400
        wanted = {
            "hour": days < 1,
            "weekday": days < 7,
            "day": 1 <= days < 28,
            "day_of_year": 1 <= days < 360,
        }
        return [name for name, used in wanted.items() if used]


class _Boosted(Predictor):
    """Every tree is complete, with node k's children at 2k and 2k + 1.

    It learns `linear` [features, 3]; `splits` and `thresholds` [trees, nodes]; `leaves` [trees, nodes];
    `outputs` [trees, outputs], which says what each tree adds to; and the interval's `stretch`.
    """

    model: Trees

    def __init__(self, model: Trees, shape: Shape, learned: dict[str, np.ndarray]) -> None:
        super().__init__(model, shape)
        self.features, self.learned = _Features(shape), learned

    @property
    def footprint(self) -> int:
        return self.shape.footprint + self.horizon * len(self.learned["linear"]) // 4

    def arrays(self) -> dict[str, np.ndarray]:
        return self.learned

    def predict(self, windows: Windows) -> Forecast:
        scale, features = self.features.of(windows, np.arange(self.horizon))
        xp, rows = (
            namespace(features),
            _with_line(features.reshape(-1, features.shape[2]), self.learned["linear"]),
        )
        found = _walked(self.learned, rows)
        median = double(rows[:, -1:]) + found[:, :1]
        sides = xp.concat([found[:, 1:2].clip(None, 0), found[:, 2:3].clip(0, None)], axis=1)
        widths = np.stack([_WIDTHS * (np.array(DECILES) < 0.5), _WIDTHS * (np.array(DECILES) > 0.5)])
        deciles = _sinh(median + sides @ placed_like(widths * self.learned["stretch"], sides))
        outputs = xp.concat([_sinh(median) + found[:, 3:], deciles], axis=1)
        return as_forecast(scale.restore(outputs.reshape(-1, self.horizon, 1 + len(DECILES))))

    def updated(self, task: Task) -> Predictor:
        """Without validation, a refit keeps the number of trees and the stretch that validation chose."""
        budget, sampler = (
            task.run.budget,
            Sampler(task.train, self.features.recent, 1 + self.horizon // 4, recency=0.7),
        )
        each, seconds = min(self.horizon, _STEPS_OF_A_WINDOW), min(budget.remaining(), 60.0)
        size = min(
            min(_MOST_ROWS, _ROWS_A_SECOND * seconds) / each,
            _VALUES_A_SECOND * seconds / self.shape.footprint,
        )
        size, grown = int(min(size, 2 * sampler.count)), int(self.learned["outputs"][:, 0].sum())
        if size * each < max(_FEWEST_ROWS, self.learned["rows"][0] / 2):
            return self
        rng = np.random.default_rng(task.run.seed)
        features, labels = self._examples(sampler.stratified(rng, size), rng)
        if len(labels) < _FEWEST_ROWS:
            return self
        linear = _ridge(features, np.asinh(labels))
        rows, held = _with_line(features, linear), None
        if task.validation:
            features, answers = self._examples(task.validation.thinned(max(size // 6, 50)).windows, rng)
            held = (_with_line(features, linear), answers) if len(answers) else None
        most = min(
            grown or (self.model.trees if held else 40), self.model.trees, budget.steps or self.model.trees
        )
        copies = max(1.0, len(labels) / (sampler.count + self.horizon))
        learned = _grown(
            rows, labels, held, most, self.model.rate, int(10 * copies) + 10, task.run.seed, budget
        )
        if not held and learned["outputs"][:, 0].sum() < grown / 2:  # time ran out
            return self
        learned |= {"linear": linear, "stretch": self.learned["stretch"], "rows": np.array([len(labels)])}
        return _Boosted(
            self.model, self.shape, learned | ({"stretch": _stretch(learned, *held)} if held else {})
        )

    def _examples(self, windows: Windows, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Features [rows, features] and normalised labels [rows], at a few random steps of each window."""
        parts, size = [], max(8, min(len(windows) // 24, 400_000 // self.shape.footprint))
        for start in range(0, len(windows), size):
            batch = windows[start : start + size]
            steps = rng.permutation(self.horizon)[:_STEPS_OF_A_WINDOW]
            scale, features = self.features.of(batch, steps)
            recent = scale.inputs(batch.history(self.features.recent))
            labels = within_reach(scale.labels(batch.labels(self.horizon)), recent)[:, steps]
            parts.append(
                (features[np.isfinite(labels)], labels[np.isfinite(labels)].clip(-_LARGEST, _LARGEST))
            )
        features, labels = map(np.concatenate, zip(*parts, strict=True))
        return features, labels


def _untrained(features: int, trees: int = 2) -> dict[str, np.ndarray]:
    """The recent mean, within the recent spread."""
    leaves = np.zeros((trees, 2**_DEPTH), "f4")
    leaves[:2] = [[-1], [1]]
    return {
        "linear": np.zeros((features, 3), "f4"),
        "splits": np.zeros((trees, 2**_DEPTH), np.int32),
        "thresholds": np.zeros((trees, 2**_DEPTH), "f4"),
        "leaves": leaves,
        "outputs": np.eye(trees, _OUTPUTS, 1, "f4"),
        "stretch": np.ones(1),
        "rows": np.zeros(1, np.int64),
    }


def _sinh(values: Array) -> Array:
    rising = namespace(values).exp(values.clip(-6, 6))
    return (rising - 1 / rising) / 2


def _ridge(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[features, 3]: each one's weight, and the least and the most that it was."""
    rows = double(filled(features[:60_000]))
    gram = rows.T @ rows
    penalty = np.diag((1e-3 + 3 / len(rows)) * gram.diagonal() + 1)
    weights = np.linalg.solve(gram + penalty, rows.T @ labels[:60_000])
    return single(np.stack([weights, rows.min(axis=0), rows.max(axis=0)], axis=1))


def _with_line(features: Array, linear: np.ndarray) -> Array:
    """[rows, features + 1]: without NaN, and with the regression's forecast last."""
    xp = namespace(features)
    weights, least, most = (placed_like(column, features) for column in linear.T)
    line = double(xp.minimum(xp.maximum(filled(features), least), most)) @ double(weights)[:, None]
    return xp.concat([filled(features, _MISSING), single(line)], axis=1)


def _walked(learned: dict[str, np.ndarray], rows: Array) -> Array:
    """[rows, outputs]: the sums of the leaves that the rows fall in."""
    xp, trees = namespace(rows), len(learned["leaves"])
    if xp is np and len(rows) > (size := 1 + _WALKED_AT_ONCE // trees):  # to stay in the cache
        return np.concatenate([_walked(learned, rows[k : k + size]) for k in range(0, len(rows), size)])
    splits, thresholds, leaves = (
        placed_like(learned[name].ravel(), rows) for name in ("splits", "thresholds", "leaves")
    )
    roots = placed_like(np.arange(trees) * 2**_DEPTH, rows)
    node = xp.astype(0 * rows[:, :1], xp.int64) + 1 + roots
    for _ in range(_DEPTH):
        right = picked(rows, xp.astype(splits[node], xp.int64)) > thresholds[node]
        node = 2 * node - roots + xp.astype(right, xp.int64)
    return double(leaves[node - 2**_DEPTH]) @ placed_like(double(learned["outputs"]), rows)


def _grown(
    rows: np.ndarray,
    labels: np.ndarray,
    held: tuple[np.ndarray, np.ndarray] | None,
    most: int,
    rate: float,
    leaf_rows: int,
    seed: int,
    budget: Budget,
) -> dict[str, np.ndarray]:
    """The median's trees, and then a few for each other output, on what the median leaves."""
    try:
        import lightgbm
    except OSError as error:
        raise MorrowError(
            f"LightGBM cannot be loaded ({error}). On macOS, run: brew install libomp"
        ) from error

    settings = {
        "max_depth": _DEPTH, "num_leaves": 40, "min_data_in_leaf": leaf_rows, "feature_fraction": 0.5,
        "max_bin": 63, "use_missing": False, "feature_pre_filter": False, "bin_construct_sample_cnt": 20_000,
        "seed": seed % (1 << 31), "deterministic": True, "force_col_wise": True, "verbosity": -1,
    }  # fmt: skip
    target = np.asinh(labels) - rows[:, -1]
    training = lightgbm.Dataset(rows, target, params=settings)
    booster = lightgbm.Booster(settings | {"objective": "l1", "learning_rate": rate}, training)
    if held:
        booster.add_valid(
            training.create_valid(held[0], np.asinh(held[1]) - held[0][:, -1], params=settings), "held"
        )
    own, losses = budget.share(0.65), list[float]()
    while len(losses) < most and (not losses or own.remaining() > 0):
        booster.update()
        losses.append(booster.eval_valid()[0][2] if held else -len(losses))
        if len(losses) - np.argmin(losses) > _PATIENCE:
            break
    dumps = [booster.dump_model(num_iteration=int(np.argmin(losses)) + 1)]

    kept = slice(0, _MOST_ROWS // 3)
    median = rows[kept, -1] + booster.predict(rows[kept], num_iteration=int(np.argmin(losses)) + 1)
    rest = np.asinh(labels[kept]) - median
    sides = settings | {"num_leaves": 16, "min_data_in_leaf": 4 * leaf_rows, "learning_rate": 0.18}
    for k, (objective, target) in enumerate([
        ({"objective": "quantile", "alpha": 0.1}, rest),
        ({"objective": "quantile", "alpha": 0.9}, rest),
        ({"objective": "l2", "learning_rate": 0.1, "num_leaves": 8}, labels[kept] - np.sinh(median)),
    ]):  # fmt: skip
        booster = lightgbm.Booster(sides | objective, lightgbm.Dataset(rows[kept], target, params=sides))
        own = budget.share(0.8 / (3 - k))
        for _ in range(min(_SIDE_TREES, budget.steps or _SIDE_TREES)):
            booster.update()
            if own.remaining() <= 0:
                break
        dumps.append(booster.dump_model())
    return _as_arrays(
        [(k, tree["tree_structure"]) for k, dump in enumerate(dumps) for tree in dump["tree_info"]]
    )


def _as_arrays(trees: list[tuple[int, dict[str, Any]]]) -> dict[str, np.ndarray]:
    """From LightGBM's nested nodes. A leaf above the last level fills all the leaves below it."""
    learned = _untrained(0, len(trees))
    for k, (_, root) in enumerate(trees):
        for place, node in _nodes(root, 1):
            if "leaf_value" in node:
                width = 2 ** (_DEPTH + 1 - place.bit_length())
                learned["leaves"][k, place * width - 2**_DEPTH :][:width] = node["leaf_value"]
            else:
                learned["splits"][k, place], learned["thresholds"][k, place] = (
                    node["split_feature"],
                    node["threshold"],
                )
    return learned | {"outputs": np.eye(_OUTPUTS, dtype="f4")[[output for output, _ in trees]]}


def _nodes(node: dict[str, Any], place: int) -> Iterator[tuple[int, dict[str, Any]]]:
    yield place, node
    if "leaf_value" not in node:
        yield from _nodes(node["left_child"], 2 * place)
        yield from _nodes(node["right_child"], 2 * place + 1)


def _stretch(learned: dict[str, np.ndarray], rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[1]: how much wider the interval must be on rows that the trees have not seen."""
    found, tried = _walked(learned, rows[:8000]), np.geomspace(0.8, 2.5, 12)
    error = np.asinh(labels[:8000]) - rows[:8000, -1] - found[:, 0]
    miss = error[:, None] - tried[:, None, None] * found[:, 1:3]
    return tried[[np.argmin((miss * ([0.1, 0.9] - (miss < 0) * 1.0)).sum(axis=(1, 2)))]]
