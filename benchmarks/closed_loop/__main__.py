"""Counts collisions and goals of a simulated robot in rendered rooms: python -m benchmarks.closed_loop --out DIR

Each run's result is stored in DIR, so an interrupted benchmark resumes. Use a new DIR after changing the model.
"""

import argparse
import json
from collections import Counter
from functools import cache
from pathlib import Path

from benchmarks.closed_loop.rooms import Room, load_assets
from benchmarks.closed_loop.simulation import RunResult, make_estimated_source, render_ground_truth, simulate_run
from static_ros.cli import options
from static_ros.files import write_atomically

CONFIGURATIONS = ("lidar", "ground_truth", "estimated")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--runs", type=options.parse_positive_int, default=50, metavar="N")
    parser.add_argument("--first-seed", type=int, default=0, help="tune on seeds from 1000, and report on those from 0")
    parser.add_argument("--configurations", nargs="+", choices=CONFIGURATIONS, default=CONFIGURATIONS)
    parser.add_argument("--catalogue", type=Path, default=Path("/usr/share/sweethome3d/furniture"), metavar="DIR")
    options.add_estimator_arguments(parser)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    assets, get_estimator = load_assets(args.catalogue), cache(lambda: options.make_estimator(args))

    def load_or_simulate_run(configuration: str, seed: int) -> RunResult:
        path = args.out / f"{configuration}_{seed}.json"
        if not path.exists():
            source = render_ground_truth if configuration == "ground_truth" else None
            if configuration == "estimated":
                source = make_estimated_source(get_estimator(), seed)
            write_atomically(path, json.dumps(simulate_run(Room(assets, seed), seed, source)._asdict()) + "\n")
        return RunResult(**json.loads(path.read_text()))

    print("| Configuration | Runs | Collisions | Goals | Timeouts | Mean time to goal, s | Recoveries |")
    print("|---" * 7 + "|")
    for configuration in args.configurations:
        runs = [load_or_simulate_run(configuration, args.first_seed + index) for index in range(args.runs)]
        counts = Counter(run.outcome for run in runs)
        mean_duration_s = sum(run.duration_s for run in runs if run.outcome == "goal") / max(counts["goal"], 1)
        cells = configuration, len(runs), counts["collision"], counts["goal"], counts["timeout"]
        recovery_count = sum(run.recovery_count for run in runs)
        print("|", " | ".join(map(str, (*cells, f"{mean_duration_s:.1f}", recovery_count))), "|", flush=True)


if __name__ == "__main__":
    main()
