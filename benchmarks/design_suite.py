"""`design` on many targets: how often it arrives, whether that holds, and what it costs.

    python -m benchmarks.design_suite [--keys 5] [--only TEXT ...] [--no-recheck] [--peers 3]

The peers, CMA-ES and differential evolution, minimise the same misfit and stop at the first
candidate that passes design's own check. Their runs are as long as design's last, or a quarter of
that, whichever serves them better. The cost is the system's time covered by all tangent runs,
transients and failed checks included. `<` marks a peer that was cut off before it arrived.
"""

import argparse
import contextlib
from time import process_time
from unittest import mock

import numpy as np
from scipy.optimize import differential_evolution

import jaxinfer as ji
from benchmarks.design_cases import FEASIBLE, IMPOSSIBLE, THIN
from benchmarks.recheck import Recheck
from jaxinfer.integrate.engines import Runner
from jaxinfer.integrate.observers.returns import Returns
from jaxinfer.integrate.observers.tangents import Blocks, Tangents
from jaxinfer.tuning.judge import Judge
from jaxinfer.tuning.seeker import Best

# A peer is stopped at this many times design's steps, or at this many steps if that is sooner.
CUT_OFF, MOST_STEPS = 12, 6e7


class Meter:
    """Adds up the simulated time and the steps of every tangent run, but for a passed check."""

    def __init__(self):
        self.cost = np.zeros(2)

    @contextlib.contextmanager
    def running(self):
        run, check = Runner.run, Judge.check

        def counted(runner, asked):
            ends, table = run(runner, asked)
            if isinstance(observer := asked.program.observers[0], Tangents):
                blocks = Blocks.of(table)
                self.cost = self.cost + [np.nansum(blocks.time), np.nansum(blocks.steps)]
            elif isinstance(observer, Returns):
                self.cost = self.cost + [np.nansum(ends.period), np.nansum(ends.steps)]
            return ends, table

        def refunded(*args):
            before, verdict = self.cost, check(*args)
            self.cost = before if verdict.reached else self.cost
            return verdict

        with mock.patch.object(Runner, "run", counted), mock.patch.object(Judge, "check", refunded):
            yield self


class Done(Exception):
    pass


def peer(search, case, key, steps, most_steps):
    """The cost of `search(objective, unknowns, rng)` on runs of `steps`, and whether it arrived."""
    judge = Judge(case.system, case.target, case.bounds, case.log, key, None, None)

    def objective(points):
        reading = judge.measure(points, steps)
        misfits = np.where(reading.unsettled, np.inf, reading.misfit(1))
        best = misfits.argmin()
        if misfits[best] <= 1:
            stderr = misfits[best] - reading.misfit()[best]
            length = Best(points[best], 0, misfits[best], stderr, steps).check_steps
            if judge.check(points[best], length).reached:
                raise Done(True)
        if meter.cost[1] > most_steps:
            raise Done(False)
        return np.minimum(reading.cost() + 1e6 * reading.unsettled, 1e9)

    with Meter().running() as meter:
        try:
            while True:  # A search that has converged on a miss starts again.
                search(objective, judge.box.size, judge.random)
        except Done as done:
            return meter.cost, done.args[0]


def at_its_best(search, case, keys, steps, most_steps):
    """The median simulated time at the better length of run, and whether most keys arrived."""
    results = []
    for length in (steps / 4, steps):
        runs = [peer(search, case, key, length, most_steps) for key in range(keys)]
        costs, arrived = zip(*runs, strict=True)
        time, most_steps = np.median(costs, axis=0)
        results.append((time, np.mean(arrived) > 0.5))
    return min([result for result in results if result[1]] or results)


def cma_es(objective, n, rng):
    import cma

    # The package needs two unknowns, and the coordinates mirror at the bounds by themselves.
    options = {"seed": int(rng.integers(1, 2**31)), "verbose": -9}
    strategy = cma.CMAEvolutionStrategy(rng.random(max(n, 2)), 0.25, options)
    while not strategy.stop():
        points = strategy.ask()
        strategy.tell(points, objective(np.array(points)[:, :n]).tolist())


def evolution(objective, n, rng):
    options = {"vectorized": True, "updating": "deferred", "polish": False}
    differential_evolution(lambda x: objective(x.T), [(0, 1)] * n, rng=rng, **options)


def designs(case, keys):
    for key in keys:
        start = process_time()
        with Meter().running() as meter:
            found = ji.design(case.system, case.target, case.bounds, log=case.log, key=key)
        yield found, meter.cost, process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--keys", type=int, default=5)
    parser.add_argument("--only", nargs="+", default=[""], help="cases whose names start so")
    parser.add_argument("--no-recheck", dest="recheck", action="store_false")
    parser.add_argument("--peers", type=int, default=0, help="the number of keys for each peer")
    parser.add_argument("--thin", action="store_true", help="the thin regions, which take long")
    options = parser.parse_args()
    keys, only = range(options.keys), tuple(options.only)
    reached, refuted, ratios = [], 0, []
    print(f"{'target':36} reached refuted   CPU s   Msteps  design / CMA-ES, evolution")
    for case in (c for c in (THIN if options.thin else FEASIBLE) if c.name.startswith(only)):
        found, costs, seconds = zip(*designs(case, keys), strict=True)
        wrong = sum(not case.holds(Recheck(one)) for one in found if one and options.recheck)
        reached, refuted = reached + [one.reached for one in found], refuted + wrong
        cost = np.median(costs, axis=0)
        line = f"{case.name:36} {sum(map(bool, found)):7} {wrong if options.recheck else '-':>7}"
        line += f" {np.median(seconds):7.2f} {cost[1] / 1e6:8.2f}"
        for search in (cma_es, evolution) if options.peers else ():
            steps = np.median([one.history.steps[-1] for one in found])
            most = min(CUT_OFF * cost[1], MOST_STEPS)
            spent, arrived = at_its_best(search, case, options.peers, steps, most)
            ratios.append(cost[0] / spent)
            line += f"  {' ' if arrived else '<'}{ratios[-1]:6.2f}"
        print(line)
    print(f"reached {sum(reached)} of {len(reached)}; refuted by the second integrator: {refuted}")
    if ratios:
        cma, evolved = np.median(np.reshape(ratios, (-1, 2)), axis=0)
        print(
            f"median share of the simulated time: {cma:.2f} of CMA-ES, {evolved:.2f} of evolution"
        )
    for case in (case for case in IMPOSSIBLE if case.name.startswith(only)):
        found, _, seconds = zip(*designs(case, keys), strict=True)
        print(f"impossible, {case.name:24} {sum(map(bool, found)):7} {np.median(seconds):15.2f}")


if __name__ == "__main__":
    main()
