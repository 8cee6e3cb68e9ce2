#!/usr/bin/env python3
"""Runs kernweave and its peers on the same problems, and prints a Markdown table of the times."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
SWEEP = "bicgstab hepta:"  # A peer with such a case also runs every other size that we report.
HEPTA = [f"{SWEEP}{n}" for n in (10000, 1000000, 33554432)]
SOLVES = [
    f"{which} solve {system}"
    for system in ("hepta:4000000 by bicgstab", "poisson:160 by cg")
    for which in ("first", "next")
]

Json = dict[str, Any]


@dataclass
class Peer:
    """A program that takes a precision and cases, and prints a JSON line for each result."""

    name: str
    cases: list[str]
    command: list[str]
    build: str = ""  # A shell command that finds this folder in $PEERS.
    environment: dict[str, str] = field(default_factory=dict)


def peers_for(device: str, cores: int) -> list[Peer]:
    petsc = Peer(
        "petsc",
        [f"{SWEEP}4000000", "cg poisson:160", *SOLVES],
        ["mpirun", "-n", str(cores), "./petsc_peer"],
        'mpicc -O3 "$PEERS/petsc_peer.c" $(pkg-config --cflags --libs PETSc) -o petsc_peer',
        {
            "OPENBLAS_NUM_THREADS": "1",
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_hwloc_base_use_hwthreads_as_cpus": "1",
        },
    )
    cusparse = Peer(
        "cusparse",
        [*HEPTA, "matvec mesh", "matvec power-law"],
        ["./cusparse_peer"],
        'nvcc -O3 -arch=sm_90 "$PEERS/cusparse_peer.cu" -lcublas -lcusparse -o cusparse_peer',
    )
    jax = Peer(
        "jax",
        [*HEPTA, "heat 64x64x64", "heat 512x512x512", "heat 16384x16384"],
        [sys.executable, str(HERE / "jax_peer.py")],
        # Without the first, a JAX that finds no GPU would time the CPU instead.
        environment={"JAX_PLATFORMS": "cuda", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
    )
    cupy = Peer(
        "cupy", ["cg poisson:100", "cg poisson:256"], [sys.executable, str(HERE / "cupy_peer.py")]
    )
    cuda_c = [
        Peer(
            name,
            ["lbm 256", "weno 256", "euler 256"],
            [f"./{name}"],
            f"nvcc -O3 -arch=sm_90 --fmad={fuses} -DPEER='\"{name}\"' "
            f'"$PEERS/cuda_peer.cu" -o {name}',
        )
        for name, fuses in [("cuda", "true"), ("cuda-without-fma", "false")]
    ]
    return [petsc] if device == "cpu" else [cusparse, cupy, jax, *cuda_c]


@dataclass
class Runner:
    """Runs programs in a scratch folder, and notes those that fail instead of stopping."""

    folder: str
    timeout: float
    failures: list[str] = field(default_factory=list)

    def output(self, label: str, command: Sequence[str], environment: dict[str, str]) -> str | None:
        """What the command printed, even if it then failed. None if it failed in silence."""
        start = time.monotonic()
        # `timeout` ends a whole process group, so no rank or compiler outlives its limit.
        done = subprocess.run(
            ["timeout", "--kill-after=5", str(self.timeout), *command],
            cwd=self.folder,
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
        )
        print(f"{label}: {time.monotonic() - start:.1f} s", file=sys.stderr)
        if done.returncode == 0:
            return done.stdout
        reason = "timed out" if done.returncode == 124 else f"exited with {done.returncode}"
        self.failures.append(f"{label} {reason}")
        return done.stdout or None

    def build(self, peer: Peer) -> bool:
        command, label = ["nice", "sh", "-c", f"{peer.build} >&2"], f"building {peer.name}"
        return not peer.build or self.output(label, command, {"PEERS": str(HERE)}) is not None

    def measure(self, peer: Peer, precision: str, cases: list[str]) -> list[Json]:
        command = [*peer.command, precision, *cases]
        printed = self.output(f"{peer.name} {precision}", command, peer.environment) or ""
        return [json.loads(s) for s in printed.splitlines() if s[:1] == "{" and s[-1] == "}"]


def measure_kernweave(runner: Runner, args: argparse.Namespace, precision: str) -> Json:
    command = [args.kernweave, "bench", "--json", "--precision", precision]
    command += ["--devices", {"gpu": "gpu0", "cpu": "cpu"}[args.device]]
    command += [word for part in args.only for word in ("--only", part)]
    if any(case.startswith("matvec") for peer in args.peers for case in peer.cases):
        command += ["--export", runner.folder]
    threads = {"KERNWEAVE_THREADS": str(args.cores)}
    printed = runner.output(f"kernweave {precision}", command, threads)
    return dict(json.loads(printed)) if printed else {"results": []}


def table(run: Json) -> str:
    """One row for each peer's result, and one for each case that only we ran."""
    ours = run["kernweave"]
    own = {result["case"]: result for result in ours["results"]}
    title = f"{ours['device']}, copy at {ours['copy_gbs']:.0f} GB/s" if own else "Peers alone"
    lines = [
        f"{title}, {run['precision']}. A ratio above 1 means that kernweave is faster.\n",
        "| case | kernweave µs | share of copy | peer | peer µs | ratio |",
        "|---|--:|--:|---|--:|--:|",
    ]
    for case in dict.fromkeys([*own, *(result["case"] for result in run["peers"])]):
        us = own[case]["microseconds"] if case in own else None
        left = f"{us:.1f} | {own[case]['gbs'] / ours['copy_gbs']:.0%}" if us else " | "
        rights = [
            f"{r['peer']} | {r['microseconds']:.1f} | "
            + (f"{r['microseconds'] / us:.2f}" if us else "")
            for r in run["peers"]
            if r["case"] == case
        ]
        lines += [f"| {case} | {left} | {right} |" for right in rights or [" |  | "]]
    return "\n".join(lines) + "\n"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("json", nargs="?", type=Path, help="a file for the raw results, which plot.py reads")
    add("--device", choices=["gpu", "cpu"], default="gpu")
    add("--precision", choices=["f64", "f32"], action="append", help="may repeat; default f64")
    add("--only", metavar="SUBSTRING", action="append", help="cases that hold it; may repeat")
    add("--kernweave", metavar="PATH", help="default: that of this bundle or checkout")
    add("--cores", type=int, default=len(os.sched_getaffinity(0)), help="threads, and ranks")
    add("--timeout", type=float, default=300, metavar="SECONDS", help="for each program")
    args = parser.parse_args()

    built = [HERE.parents[1] / "kernweave", HERE.parents[1] / "target/release/kernweave"]
    program = next(
        filter(None, map(shutil.which, [args.kernweave] if args.kernweave else built)), ""
    )
    if not program:
        parser.error("found no kernweave; build it with scripts/run, or name it with --kernweave")
    if args.json and not args.json.resolve().parent.is_dir():
        parser.error(f"there is no folder for {args.json}")
    args.kernweave = os.path.abspath(program)

    args.peers = peers_for(args.device, args.cores)
    usual = [SWEEP, *(case for peer in args.peers for case in peer.cases if SWEEP not in case)]
    args.only = args.only or usual
    return args


def main() -> None:
    args = parse_arguments()
    sweeping = [peer.name for peer in args.peers if any(SWEEP in case for case in peer.cases)]
    for peer in args.peers:
        peer.cases = [case for case in peer.cases if any(part in case for part in args.only)]
    other_sizes = any("hepta:" in part for part in args.only)
    peers = [peer for peer in args.peers if peer.cases or (other_sizes and peer.name in sweeping)]
    runs: list[Json] = []

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        runner = Runner(folder, args.timeout)

        def save() -> None:
            if args.json:
                raw = {"runs": runs, "failures": runner.failures}
                args.json.write_text(json.dumps(raw, indent=1) + "\n")

        # A compiler on one host core leaves GPU timings alone, but not CPU timings.
        builds = [pool.submit(runner.build, peer) for peer in peers]
        if args.device == "cpu":
            pool.shutdown()

        for precision in args.precision or ["f64"]:
            ours = measure_kernweave(runner, args, precision)
            runs.append({"precision": precision, "kernweave": ours, "peers": []})
            save()
            sizes = [result["case"] for result in ours["results"] if SWEEP in result["case"]]
            for peer, build in zip(peers, builds, strict=True):
                cases = list(dict.fromkeys(peer.cases + (sizes if peer.name in sweeping else [])))
                if cases and build.result():
                    runs[-1]["peers"] += runner.measure(peer, precision, cases)
                    save()
            print(table(runs[-1]), flush=True)

    if runner.failures:
        sys.exit("incomplete: " + "; ".join(runner.failures))


if __name__ == "__main__":
    main()
