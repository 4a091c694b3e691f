"""Our long-horizon scores beside the published ones, as a Markdown table of MSE / MAE.

    python benchmarks/published.py FOLDER [--time-limit SECONDS] [--models patchtst informer]

FOLDER holds the four public files named below. The published figures are the TFB leaderboard's
(decisionintelligence/OpenTS at f556cef), where every test window is scored and each entry is the best of
several lookbacks. Ours are one run of Morrow's own default forms, not the authors', under the same protocol;
a higher MSE is marked ▼.
"""

import argparse
from pathlib import Path

import morrow

FILES = {
    "ETTh1": ("ETTh1.csv", "ett"),
    "ETTh2": ("ETTh2.csv", "ett"),
    "ILI": ("national_illness.csv", "ratio"),
    "Exchange": ("exchange_rate.csv", "ratio"),
}
PUBLISHED = {
    ("ETTh1", 96): {"patchtst": (0.377, 0.397), "informer": (0.715, 0.571)},
    ("ETTh1", 192): {"patchtst": (0.409, 0.425), "informer": (0.726, 0.574)},
    ("ETTh1", 336): {"patchtst": (0.431, 0.444), "informer": (0.741, 0.588)},
    ("ETTh1", 720): {"patchtst": (0.457, 0.477), "informer": (0.772, 0.623)},
    ("ETTh2", 96): {"patchtst": (0.274, 0.337), "informer": (0.362, 0.394)},
    ("ETTh2", 192): {"patchtst": (0.348, 0.384), "informer": (0.460, 0.448)},
    ("ETTh2", 336): {"patchtst": (0.377, 0.416), "informer": (0.454, 0.464)},
    ("ETTh2", 720): {"patchtst": (0.406, 0.441), "informer": (0.410, 0.454)},
    ("ILI", 24): {"patchtst": (1.932, 0.872), "informer": (2.832, 1.174)},
    ("ILI", 36): {"patchtst": (1.869, 0.866), "informer": (2.889, 1.147)},
    ("ILI", 48): {"patchtst": (1.891, 0.883), "informer": (2.944, 1.177)},
    ("ILI", 60): {"patchtst": (1.914, 0.896), "informer": (2.902, 1.158)},
    ("Exchange", 96): {"patchtst": (0.087, 0.204), "informer": (0.125, 0.257)},
    ("Exchange", 192): {"patchtst": (0.177, 0.300), "informer": (0.208, 0.335)},
    ("Exchange", 336): {"patchtst": (0.297, 0.399), "informer": (0.336, 0.426)},
    ("Exchange", 720): {"patchtst": (0.843, 0.692), "informer": (0.663, 0.631)},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--time-limit", type=float, help="seconds for each fit")
    parser.add_argument(
        "--models", nargs="+", choices=["patchtst", "informer"], default=["patchtst", "informer"]
    )
    arguments = parser.parse_args()

    columns = [
        "Data",
        "Horizon",
        *(label for model in arguments.models for label in (f"Our `{model}`", f"{model}, published")),
    ]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for (name, horizon), published in PUBLISHED.items():
        file, split = FILES[name]
        cells = [name, str(horizon)]
        for model in arguments.models:
            ours = morrow.benchmark(
                arguments.folder / file,
                horizon,
                model=model,
                protocol="tfb",
                split=split,
                time_limit=arguments.time_limit,
            )
            mse, mae = published[model]
            mark = " ▼" if round(ours.mse, 3) > mse else ""
            cells += [f"{ours.mse:.3f} / {ours.mae:.3f}{mark}", f"{mse:.3f} / {mae:.3f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
