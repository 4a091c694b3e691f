import numpy as np
import pytest

from morrow._simulation import Timeline, draw_timeline, simulate
from morrow._simulation.draws import Draws, autoregress, hold
from morrow._simulation.holidays import simulate_holidays
from morrow._simulation.timeline import FREQUENCIES


def batch(seed, freq=None, series=32):
    rng = np.random.default_rng(seed)
    return simulate(rng, draw_timeline(rng, freq), series, extremes=True)


def days(history):
    timeline = draw_timeline(np.random.default_rng(0), "D")
    return Timeline(timeline.calendar, timeline.start, history, 28)


@pytest.mark.parametrize("freq", FREQUENCIES)
def test_every_frequency_has_finite_answers_and_covariates(freq):
    for seed in range(4):
        simulated = batch(seed, freq)
        timeline = simulated.timeline
        assert simulated.values.shape == simulated.numbers.shape[:2] == (32, timeline.steps)
        assert np.isfinite(simulated.values[:, timeline.history :]).all()
        assert np.isfinite(simulated.numbers).all()
        assert np.isin(simulated.flags, (0, 1)).all()


def test_the_seed_decides_everything():
    np.testing.assert_array_equal(batch(1, "D").values, batch(1, "D").values)
    assert not np.array_equal(batch(1, "D").values, batch(2, "D").values, equal_nan=True)


def test_a_batch_holds_every_kind_of_series():
    values = simulate(np.random.default_rng(0), days(400), 1500).values
    changes = np.diff(values)
    weekdays = np.nanstd(np.nanmean(values[:, -280:].reshape(-1, 40, 7), axis=1), axis=1)
    kinds = {
        "signed": (values < 0).any(axis=1),
        "counts": (values == values.round()).all(axis=1),
        "intermittent": (values == 0).mean(axis=1) > 0.7,
        "cumulative": (changes >= 0).all(axis=1) & (changes > 0).any(axis=1),
        "held": ((changes == 0).mean(axis=1) > 0.8) & (values != 0).all(axis=1),
        "with gaps": np.isnan(values).any(axis=1) & np.isfinite(values[:, 0]),
        "short": np.isnan(values[:, :380]).all(axis=1),
        "very regular": weekdays > 0.9 * np.nanstd(values[:, -280:], axis=1),
    }
    assert [kind for kind, found in kinds.items() if not 0.005 < found.mean() < 0.5] == []


@pytest.mark.parametrize(("coefficient", "lag"), [(0.9, 1), (-0.5, 1), (0.99, 7), (0.8 + 0.5j, 1)])
def test_an_autoregression_follows_its_recursion(coefficient, lag):
    shocks = np.random.default_rng(0).normal(size=(2, 300))
    values = autoregress(shocks, np.full((2, 1), coefficient), lag)
    np.testing.assert_allclose(values[:, lag:], coefficient * values[:, :-lag] + shocks[:, lag:], atol=1e-3)


def test_a_held_value_is_that_of_the_last_change():
    changes = np.array([[False, False, True, False, True]])
    assert hold(np.arange(5.0)[None], changes).tolist() == [[0, 0, 2, 2, 4]]


def test_processes_have_the_stated_variance_and_memory():
    draws = Draws(np.random.default_rng(0), days(400), 500)
    wandering = draws.wander(np.full((500, 1), 10.0))
    assert wandering[:, 0].var() == pytest.approx(1, abs=0.2)
    assert (wandering[:, 10:] * wandering[:, :-10]).mean() == pytest.approx(np.exp(-1), abs=0.05)
    assert draws.shocks().var() == pytest.approx(1, abs=0.05)


def test_a_holiday_recurs_once_a_year():
    found = (simulate_holidays(np.random.default_rng(seed), days(3650)) for seed in range(10))
    codes = next(codes for codes in found if codes is not None)
    gaps = np.diff(np.flatnonzero(codes == codes.max()))
    assert len(gaps) >= 8
    assert (np.abs(gaps - 365) < 45).all()
