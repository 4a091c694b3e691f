import numpy as np
import pytest

from morrow._core.forecast import Forecast
from morrow._core.windows import Windows


@pytest.fixture
def repeat_last():
    """Present each series' last value, plus the step's number, with quantiles one below and one above."""

    def present(source, horizon):
        panel = source.panel
        mean = Windows.last(panel).history(1) + np.arange(horizon + panel.calendar.slack)
        mean = np.nan_to_num(mean)
        forecast = Forecast(mean, mean[..., None] + [-1, 1], (0.1, 0.9))
        items = np.arange(panel.items)
        steps, times = source.layout.ahead(panel, items, panel.ends, horizon)
        picked = forecast[np.arange(len(forecast.mean))[:, None], steps.repeat(panel.channels, axis=0)]
        return source.layout.arrange(panel, items, times, picked)

    return present
