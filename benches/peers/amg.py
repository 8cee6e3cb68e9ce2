#!/usr/bin/env python3
"""Runs the benchmark of algebraic multigrid beside hypre, and prints a table."""

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean

HERE = Path(__file__).resolve().parent
# The flags that each system needs for hypre, which does not solve the graph.
FLAGS: dict[str, list[str] | None] = {
    "fem2d": [],
    "fem3d": [],
    "fem3d-shuffled": [],
    "neumann": ["--singular"],
    "reservoir": [],
    "aniso": [],
    "elasticity": ["--functions", "3"],
    "transport": ["--gmres"],
    "graph": None,
}


def output(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def hypre(*command: str | Path) -> tuple[float, float, int]:
    """Gives set-up, solve and iterations, at the better of 0 and 1 aggressive levels."""
    runs = []
    for levels in "01":
        words = output(*command, "--aggressive", levels).split()
        runs.append((float(words[3]), float(words[6]), int(words[9])))
    return min(runs, key=lambda run: run[0] + run[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", type=Path, help="the program that benches/amg.rs builds to")
    parser.add_argument("peer", type=Path, help="the program that hypre_peer.c builds to")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--poisson", type=int, default=256, help="the side of that grid")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: Path(folder, f"{name}.mtx") for name in FLAGS}

        def write(name: str) -> str:
            return output(sys.executable, HERE / "systems.py", name, str(args.rows), paths[name])

        with ThreadPoolExecutor() as pool:
            list(pool.map(write, FLAGS))
        poisson = f"poisson:{args.poisson}"
        print("| system | set-up + solve (iterations) | new values | hypre |\n|---|--:|--:|--:|")
        solves, totals = [], []
        for name in poisson, *FLAGS:
            flags = FLAGS.get(name, [])
            system = str(paths.get(name, name))
            own = json.loads(output(args.bench.resolve(), system))
            row = f"| {name} | {own['setup']:.3f} + {own['solve']:.3f} ({own['iterations']})"
            row += f" | {own['update']:.3f} |"
            if flags is not None:
                rhs = ["--rhs", system.replace(".mtx", ".rhs.npy")] if name in paths else []
                setup, solve, iterations = hypre(args.peer.resolve(), system, *rhs, *flags)
                solves.append(solve / own["solve"])
                totals.append((setup + solve) / (own["setup"] + own["solve"]))
                row += f" {setup:.3f} + {solve:.3f} ({iterations})"
            print(row, "|", flush=True)
    for what, ratios in ("the solve", solves), ("set-up and solve", totals):
        print(f"{what}: {geometric_mean(ratios):.2f} times as fast, and at least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
