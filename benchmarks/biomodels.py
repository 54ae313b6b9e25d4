"""Default spectra of SBML models, beside long runs of libRoadRunner.

    python -m benchmarks.biomodels folder

Each file of the folder gets a process of its own and 60 CPU seconds, with imports and compilation.
A result is wrong if its status is "ok" and its regime, period or resting state is not that of the
reference. It is unchecked if there is no reference, as for a model with delays.
"""

import argparse
import collections
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import roadrunner

CPU_SECONDS = 60
PROGRAM = f"""
import json, resource, sys
resource.setrlimit(resource.RLIMIT_CPU, ({CPU_SECONDS}, {CPU_SECONDS + 5}))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
import jaxinfer as ji
try:
    system = ji.io.read_model(sys.argv[1])
except ValueError as error:
    print(json.dumps(dict(status="refused", reason=str(error))))
else:
    found = ji.lyapunov_spectrum(system)
    state = dict(zip(system.names, found.state.tolist()))
    names = dict(status=found.status.tolist(), regime=found.regime.tolist())
    print(json.dumps(dict(names, period=float(found.period), state=state)))
"""


def ours(file):
    run = subprocess.run([sys.executable, "-c", PROGRAM, file], capture_output=True, text=True)
    if run.returncode == -signal.SIGXCPU:
        return {"status": "out of time"}
    if run.returncode:
        return {"status": "failed", "reason": run.stderr.strip().rpartition("\n")[2]}
    return json.loads(run.stdout)


def period(t, x):
    """The time after which the whole state comes back, over at least 50 turns; otherwise NaN."""
    x = (x - x.min(0)) / np.ptp(x, axis=0)
    up = np.flatnonzero((x[:-1, 0] < 0.5) & (x[1:, 0] >= 0.5))
    share = (0.5 - x[up, 0]) / (x[up + 1, 0] - x[up, 0])
    times = t[up] + share * (t[up + 1] - t[up])
    states = x[up] + share[:, None] * (x[up + 1] - x[up])
    for loops in range(1, len(up) // 50 + 1):
        if np.ptp(states[::loops], axis=0).max() < 2e-3:
            return np.diff(times[::loops]).mean()
    return np.nan


def columns(runner):
    """libRoadRunner's name for each quantity that may be a variable, by jaxinfer's name."""
    names = {name: name for name in runner.getRateRuleIds()}
    for name in runner.model.getFloatingSpeciesIds() + runner.model.getBoundarySpeciesIds():
        names[name] = name if runner.getHasOnlySubstanceUnits(name) else f"[{name}]"
        names[f"{name} (amount)"] = name
    return names


def reference(file):
    """Runs for ever longer, until the model rests, repeats, or has taken a million steps."""
    runner = roadrunner.RoadRunner(str(file))
    solver, names = runner.integrator, columns(runner)
    solver.relative_tolerance, solver.absolute_tolerance = 1e-10, 1e-14
    solver.variable_step_size, solver.max_output_rows = True, 10**6
    start, peak = 0.0, 0.0
    for end in 4.0 ** np.arange(20):
        run = np.array(runner.simulate(start, end, selections=["time", *names.values()]))
        t, x, start = run[:, 0], run[:, 1:], end
        before, peak = peak, np.maximum(peak, abs(x).max(0))
        moves = np.ptp(x, axis=0) > 1e-6 * abs(x[-1]) + 1e-9 * peak + 1e-13
        if end > 1e6 and not moves.any():
            slack = 1e-3 * abs(x[-1]) + 1e-6 * peak + 1e-13
            state = dict(zip(names, zip(x[-1], slack, strict=True), strict=True))
            return {"regime": "fixed point", "state": state}
        if moves.any() and np.isfinite(found := period(t, x[:, moves])):
            return {"regime": "periodic", "period": found}
        if t[-1] < end:
            break
    return {"regime": "unbounded" if (peak > 1.5 * before).any() else "other"}


def verdict(found, truth):
    if found["status"] == "refused":
        return "refused"
    if found["status"] == "diverged" and truth["regime"] == "unbounded":
        return "right"
    if found["status"] != "ok" or found["regime"] == "undecided":
        return "undecided"
    if truth["regime"] == "no reference":
        return "unchecked"
    if truth["regime"] == "other":
        right = found["regime"] not in ("fixed point", "periodic")
    elif found["regime"] != truth["regime"]:
        right = False
    elif truth["regime"] == "periodic":
        right = abs(found["period"] / truth["period"] - 1) < 1e-3
    else:
        rows = [(x, *truth["state"][name]) for name, x in found["state"].items()]
        right = all(abs(x - true) <= slack for x, true, slack in rows)
    return "right" if right else "wrong"


def words(result):
    parts = [result[key] for key in ("status", "regime", "reason") if key in result]
    cycle = [f"{result['period']:.6g}"] if result.get("regime") == "periodic" else []
    return ", ".join(parts + cycle)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    counts = collections.Counter()
    for file in sorted(parser.parse_args().folder.glob("*.xml")):
        try:
            truth = reference(file)
        except RuntimeError as error:
            truth = {"regime": "no reference", "reason": str(error)[:70]}
        before, found = os.times(), ours(file)
        seconds = sum(os.times()[2:4]) - sum(before[2:4])
        counts[outcome := verdict(found, truth)] += 1
        line = f"{file.stem} {outcome:9} {seconds:3.0f} s  {words(found)} | {words(truth)}"
        print(line, flush=True)
    print(f"{counts.total()} models:", ", ".join(f"{n} {name}" for name, n in counts.items()))


if __name__ == "__main__":
    main()
