#!/usr/bin/env python3
"""Runs the benchmark of meshes at two sizes, shuffled and on four ranks, beside its CUDA C peer."""

import argparse
import itertools
import json
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent
MPI = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def write_cube(path: Path, n: int, shuffled: bool) -> None:
    """Cuts n³ cubes into six tetrahedra each, moves the nodes a little, and writes version 4.1."""
    random = np.random.default_rng(1)
    xyz = np.indices((n + 1,) * 3).reshape(3, -1).T.astype(float)
    xyz += np.where((xyz > 0) & (xyz < n), random.uniform(-0.15, 0.15, xyz.shape), 0)
    steps = np.array([(n + 1) ** 2, n + 1, 1])
    paths = np.array([np.cumsum([0, *order]) for order in itertools.permutations(steps)])
    cells = ((steps @ np.indices((n,) * 3).reshape(3, -1))[:, None, None] + paths).reshape(-1, 4)
    if shuffled:
        places = random.permutation(len(xyz))
        xyz, cells = xyz[np.argsort(places)], places[cells[random.permutation(len(cells))]]

    def head(count: int, kind: int) -> bytes:
        block = np.array([3, 1, kind], "<i4").tobytes() + np.array([count], "<u8").tobytes()
        return np.array([1, count, 1, count], "<u8").tobytes() + block

    with path.open("wb") as file:
        file.write(b"$MeshFormat\n4.1 1 8\n\1\0\0\0\n$EndMeshFormat\n$Nodes\n" + head(len(xyz), 0))
        file.write(np.arange(1, len(xyz) + 1, dtype="<u8").tobytes() + (xyz / n).tobytes())
        file.write(b"\n$EndNodes\n$Elements\n" + head(len(cells), 4))
        (np.column_stack([np.arange(len(cells)), cells]) + 1).astype("<u8").tofile(file)
        file.write(b"\n$EndElements\n")


def lines_of(*command: str | Path) -> list[dict[str, Any]]:
    ran = subprocess.run(command, stdout=subprocess.PIPE, env=os.environ | MPI, check=True)
    return [json.loads(line) for line in ran.stdout.splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", type=Path, help="the program that benches/meshes.rs builds to")
    parser.add_argument("--sizes", type=int, nargs=2, default=[55, 119], help="cubes a side")
    parser.add_argument("--no-peer", action="store_true", help="for a machine without a GPU")
    args = parser.parse_args()
    bench, (small, large) = args.bench.resolve(), args.sizes
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        paths = [folder / f"{mesh}.msh" for mesh in ("small", "large", "shuffled")]
        with ThreadPoolExecutor() as pool:
            written = pool.map(write_cube, paths, (small, large, large), (False, False, True))
            if not args.no_peer:
                nvcc = ["nvcc", "-O3", "-arch=native", str(HERE / "assembly_peer.cu"), "-o", "peer"]
                subprocess.run(nvcc, cwd=folder, check=True)
            list(written)
        runs = {
            "small": lines_of(bench, paths[0]),
            "large": lines_of(bench, paths[1], folder),
            "shuffled": lines_of(bench, paths[2]),
            "most of 4 ranks": lines_of(
                "mpirun", "--oversubscribe", "--bind-to", "none", "-n", "4", bench, paths[1]
            ),
        }
        print("| |", " | ".join(runs), "|\n|---|" + "--:|" * len(runs))
        for row in (row for row in runs["small"][0] if row != "problem"):
            figures = (max(line[row] for line in lines) for lines in runs.values())
            print(f"| {row} |", " | ".join(f"{figure:.4g}" for figure in figures), "|")
        for run, lines in runs.items():
            print(run, lines[0]["problem"])
        for line in [] if args.no_peer else lines_of(folder / "peer", folder):
            print("CUDA C on the large mesh:", line)


if __name__ == "__main__":
    main()
