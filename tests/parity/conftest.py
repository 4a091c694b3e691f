"""Finds recorded cases. Mark a test `cases("prefix", ...)` and it runs on each case whose name starts so."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

VECTORS = Path(os.environ.get("MORROW_VECTORS") or Path(__file__).parents[1] / "vectors")


@dataclass
class Case:
    folder: Path

    def __post_init__(self):
        self.name = self.folder.name
        self.config = json.loads((self.folder / "config.json").read_text())
        self.weights = self.folder / "weights.safetensors"
        recorded = self.folder / "io.safetensors"
        self.io = load_file(recorded) if recorded.exists() else {}

    def check(self, key, actual):
        """Compare with the recorded tensor, at the tolerance for outputs or for intermediates."""
        relative = 0 if key.endswith("output") else 1e-5
        torch.testing.assert_close(
            actual, self.io[key], atol=1e-5, rtol=relative, msg=lambda m: f"{key}: {m}"
        )

    @staticmethod
    def watch(modules):
        """A dictionary that gets each module's output, under the module's key, when the network runs."""
        seen = {}
        for key, module in modules.items():
            module.register_forward_hook(lambda _module, _inputs, output, key=key: seen.update({key: output}))
        return seen


def pytest_configure(config):
    config.addinivalue_line("markers", "cases(*prefixes): run on each recorded case whose name starts so")


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("cases"):
        folders = sorted(path.parent for path in VECTORS.glob("*/config.json"))
        if not folders:
            raise pytest.UsageError(f"{VECTORS} holds no recorded cases")
        chosen = [folder for folder in folders if folder.name.startswith(marker.args)]
        cases = [pytest.param(folder, id=folder.name, marks=pytest.mark.parity) for folder in chosen]
        metafunc.parametrize("case", cases, indirect=True)


@pytest.fixture
def case(request):
    with torch.no_grad():
        yield Case(request.param)
