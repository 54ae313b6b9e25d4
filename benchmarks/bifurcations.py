"""`bifurcations` beside AUTO-07p: whether it finds each of AUTO's points, and how long both take.

    python -m benchmarks.bifurcations [--only TEXT ...] [--planes] [--large] [--isolas] [--picture]

`AUTO_DIR` names a built copy of AUTO-07p, and `gfortran` must be on the path. AUTO is driven by
its own Python interface. It is given a starting equilibrium, the longest period to go to, and a
restart at each Hopf point, branch point of cycles and doubling that jaxinfer follows. Its time is
that of the cheapest of nine settings that finds the points of the finest. Both are warm CPU times.
The first call has `sweep=0`, and compiles if `JAX_ENABLE_COMPILATION_CACHE` is false.

With `--planes` it compares points of codimension two. AUTO then starts at each fold and Hopf point
on the lines across the plane, and continues it in both parameters. Its test for Bautin points is
too noisy, so those are compared with SciPy's root of exact derivatives.
"""

import argparse
import contextlib
import gc
import io
import itertools
import os
import re
import resource
import sys
import tempfile
from pathlib import Path
from time import process_time

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import fsolve

import jaxinfer as ji
from benchmarks.bifurcation_models import MODELS, PLANES

CLOSE = 2e-5  # Points agree within this share of the range.
FORTRAN = """
subroutine func(ndim, u_, icp, par, ijac, f_, dfdu, dfdp)
  implicit double precision (a-z)
  integer ndim, icp(*), ijac
  dimension u_(ndim), par(*), f_(ndim), dfdu(*), dfdp(*)
{rule}
end
subroutine stpnt(ndim, u_, par, t_)
  integer ndim
  double precision u_(ndim), par(*), t_
{start}
end
subroutine pvls(ndim, u_, par)
  integer ndim
  double precision u_(*), par(*), getp
  par(12) = getp('MAX', 1, u_) - getp('MIN', 1, u_)
end
"""
UNUSED = "".join(f"subroutine {name}\nend\n" for name in ("bcnd", "icnd", "fopt"))


def fortran(model, values, state):
    params = model.params | {name: f"par({i})" for i, name in enumerate(model.ranges, 1)}
    lines = [f"{v} = u_({i})" for i, v in enumerate(model.equations, 1)]
    lines += [f"{n} = {v if n in model.ranges else float(v)}" for n, v in params.items()]
    lines += [f"f_({i}) = {text}" for i, text in enumerate(model.equations.values(), 1)]
    start = [f"u_({i}) = {x:.16f}" for i, x in enumerate(state, 1)]
    start += [f"par({i}) = {value:.16f}" for i, value in enumerate(values, 1)]
    text = FORTRAN.format(rule="\n".join(lines), start="\n".join(start)) + UNUSED
    return re.sub(r"(\d\.\d+)", r"\1d0", text)


class Peer:
    def __init__(self, auto, model, ours):
        self.auto, self.model, self.ours = auto, model, ours
        ((self.name, self.span),) = model.ranges.items()

        # It starts on the branch that has the most of jaxinfer's points, away from its ends.
        def points_on(branch):
            return sum((branch.state == point.state).all(1).any() for point in ours.points)

        branch = max((b for b in ours.branches if b.kind == "equilibrium"), key=points_on)
        places = np.flatnonzero(branch.stable | ~branch.stable.any())
        at = places[len(places) // 2]
        text = fortran(model, [branch.params[self.name][at]], branch.state[at])
        Path("model.f90").write_text(text)
        sizes = [np.ptp([p.low for p in ours.points] + [p.high for p in ours.points], axis=0).max()]
        self.size = max(np.ptp(self.span), *sizes)
        self.cycles = [b for b in ours.branches if b.kind == "cycle"]

    def points(self, intervals, share):
        """Its kinds and places, with steps of up to this share of the diagram's size."""
        step, model, found = share * self.size, self.model, []
        settings = {"NDIM": len(model.x0), "IPS": -1 if model.discrete else 1, "ICP": [1]}
        settings |= {"NTST": intervals, "NCOL": 4, "IAD": 3, "ILP": 1, "ISP": 2, "ISW": 1, "IID": 0}
        settings |= {"NMX": round(15 / share), "NPR": 10**6, "MXBF": 4, "JAC": 0, "NPAR": 12}
        settings |= {"EPSL": 1e-7, "EPSU": 1e-7, "EPSS": 1e-6, "ITMX": 8, "ITNW": 7, "NWTN": 3}
        settings |= {"DSMIN": 1e-7 * step, "DSMAX": step, "IADS": 1, "UZSTOP": {1: [*self.span]}}
        waiting = [
            (None, 1, {"e": "model", "IRS": 0, "DS": sign * step / 10, **settings})
            for sign in (1, -1)
        ]
        while waiting:
            start, turns, options = waiting.pop(0)
            result = self.auto.run(**options) if start is None else self.auto.run(start, **options)
            for label in result():
                cyclic = options["IPS"] == 2 or turns > 1
                kind = {"LP": "fold of cycles" if cyclic else "fold", "BP": "branch", "HB": "hopf"}
                kind = (kind | {"PD": "period doubling", "TR": "torus"}).get(label["TY"])
                place = label["PAR(1)"]
                if (
                    not kind
                    or not self.span[0] < place < self.span[1]
                    or self.among(kind, place, found)
                ):
                    continue
                found.append((kind, place))
                if cyclic or kind != "branch":
                    waiting += self.restart(label, kind, place, turns, step)
        return found

    def restart(self, label, kind, place, turns, step):
        """Where jaxinfer has a branch that starts here, and once only for its two ends."""
        for branch in self.cycles:
            values = branch.params[self.name]
            middle = kind == "branch" and abs(values - place).min() < CLOSE * np.ptp(self.span)
            if middle or (branch.ends[0] == kind and self.among(kind, place, [(kind, values[0])])):
                stops = {1: [*self.span]}
                if "homoclinic" in branch.ends:
                    stops[11] = branch.period.max()
                if branch.ends == ("hopf", "hopf"):
                    stops[12] = step / 50
                options = {"IPS": -1, "ISW": -1, "DS": step / 10}
                if not self.model.discrete:
                    options |= {
                        "IPS": 2,
                        "ICP": [1, 11, 12],
                        "UZSTOP": stops,
                        "THL": {11: 0, 12: 0},
                    }
                    options["ISW"] = 1 if kind == "hopf" else -1
                return [(label, turns * (1 + (kind == "period doubling")), options)]
        return []

    def among(self, kind, place, points):
        return any(k == kind and abs(p - place) < CLOSE * np.ptp(self.span) for k, p in points)


def clock():
    """CPU seconds, with those of the programs that AUTO starts."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return process_time() + children.ru_utime + children.ru_stime


def timed(function, *arguments, repeats=3):
    """The result and the least time, after one call that is not counted."""
    result, times = function(*arguments), []
    for _ in range(repeats):
        start = clock()
        function(*arguments)
        times.append(clock() - start)
    return result, min(times)


def compare(auto, name, model):
    system, start = model.system, clock()
    ji.bifurcations(system, model.ranges, sweep=0)
    first = clock() - start
    ours, seconds = timed(lambda: ji.bifurcations(system, model.ranges))
    bare = timed(lambda: ji.bifurcations(system, model.ranges, sweep=0))[1]
    mine = [(point.kind, *point.params.values()) for point in ours.points]
    gc.freeze()  # AUTO collects garbage in each run, and must not pay for JAX's objects.
    quiet = contextlib.redirect_stdout(io.StringIO())
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), quiet:
        peer = Peer(auto, model, ours)
        finest = peer.points(100, 1 / 100)
        real = [point for point in finest if peer.among(*point, mine)]
        tried = []
        for setting in itertools.product((25, 50, 100), (1 / 10, 1 / 30, 1 / 100)):
            start, found = clock(), peer.points(*setting)
            if all(peer.among(*point, found) for point in real) or setting == (100, 1 / 100):
                tried.append((clock() - start, setting))
        theirs = timed(peer.points, *min(tried)[1])[1]
    more = len({(k, round(p, 7)) for k, p in mine if not peer.among(k, p, finest)})
    print(
        f"{name:20}{len(finest):5}{len(real):7}{more:6}{theirs:9.3f}{seconds:9.3f}"
        f"{seconds / theirs:7.2f}{bare / theirs:9.2f}{first:9.2f}",
        *(f"[{kind} {place:.7g}]" for kind, place in finest if (kind, place) not in real),
    )
    return seconds / theirs, bare / theirs


def meetings(auto, model, ours):
    """AUTO's points of codimension two, as pairs of a kind and the parameters."""
    kinds = {"CP": "cusp", "BT": "bogdanov-takens", "ZH": "zero-hopf"}
    stops = {i: [*span] for i, span in enumerate(model.ranges.values(), 1)}
    low, high = np.transpose([*model.ranges.values()])
    step = (high - low).max() / 200
    settings = {"NDIM": len(model.x0), "IPS": 1, "ILP": 1, "ISP": 2, "NPAR": 12, "IID": 0}
    settings |= {"EPSL": 1e-7, "EPSU": 1e-7, "EPSS": 1e-6, "ITMX": 20, "NPR": 10**6, "MXBF": 0}
    settings |= {"DSMIN": 1e-9 * step, "DSMAX": step, "UZSTOP": stops, "e": "model", "IRS": 0}
    for point in (*ours.of("fold"), *ours.of("hopf")):
        # It starts on the same branch, a little way off, and finds the point for itself.
        line = 1 if point.error[next(iter(model.ranges))] else 2
        Path("model.f90").write_text(fortran(model, point.params.values(), point.state))
        aside = auto.run(**settings, ICP=[line], ISW=1, DS=step / 100, NMX=4)()[-1]
        for label in auto.run(aside, DS=-step / 100, NMX=12)(["LP", "HB"]):
            for sign in (1, -1):
                curve = auto.run(label, ICP=[1, 2], ISW=2, DS=sign * step / 100, NMX=3000)
                for one in curve():
                    place = np.array([one["PAR(1)"], one["PAR(2)"]])
                    if one["TY"] in kinds and (low < place).all() and (place < high).all():
                        yield kinds[one["TY"]], place


def bautin(model, point):
    """Where a pair is imaginary and the first Lyapunov coefficient is zero, near this point."""
    system, size = model.system, len(model.x0)

    def rule(x, values):
        return system.field(0, x, model.params | dict(zip(model.ranges, values, strict=True)))

    forms = [rule]
    for _ in range(3):
        forms.append(jax.jacfwd(forms[-1]))
    tensors = jax.jit(lambda x, values: [form(x, values) for form in forms])

    def equations(z):
        f, a, b, c = map(np.asarray, tensors(jnp.array(z[:size]), jnp.array(z[size:])))
        values, vectors = np.linalg.eig(a)
        pair = abs(values - 2j * np.pi / point.period).argmin()
        q, p = vectors[:, pair], np.linalg.inv(vectors)[pair]
        steady = np.linalg.solve(a, b @ q @ q.conj())
        double = np.linalg.solve(2 * values[pair] * np.eye(size) - a, b @ q @ q)
        cubic = p @ (c @ q @ q @ q.conj() - 2 * b @ q @ steady + b @ q.conj() @ double)
        return [*f, values[pair].real, cubic.real]

    with jax.enable_x64(True):
        start = np.append(point.state, [*point.params.values()]) * 1.001 + 1e-3
        return fsolve(equations, start, xtol=1e-12)[size:]


def compare_plane(auto, name, model):
    ours, unique = ji.bifurcations(model.system, model.ranges), {}
    quiet = contextlib.redirect_stdout(io.StringIO())
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), quiet:
        for kind, place in meetings(auto, model, ours):
            unique.setdefault((kind, *(f"{value:.3g}" for value in place)), []).append(place)
    print(f"{name}: {ours.status}\n{ours}")
    for (kind, *_), places in unique.items():
        place = np.median(places, axis=0)
        gaps = [abs([*point.params.values()] / place - 1).max() for point in ours.of(kind)]
        print(f"  AUTO's {kind} at {place}: ours is off by {min(gaps, default=np.inf):.1e}")
    for point in ours.of("bautin"):
        gap = abs([*point.params.values()] / (place := bautin(model, point)) - 1).max()
        print(f"  SciPy's bautin at {place}: ours is off by {gap:.1e}")


def large(size=500):
    """Bratu's problem on a grid, with 2 GiB of memory. Without a grid its fold is at 3.5138307."""
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))

    def heat(t, u, p):
        return jnp.diff(jnp.pad(u, 1), 2) * (size + 1) ** 2 + p["r"] * jnp.exp(u)

    system = ji.Flow(heat, np.zeros(size), {"r": 1.0})
    for verb, argument in (ji.equilibria, (0, 8)), (ji.bifurcations, {"r": (1, 4)}):
        start, found = clock(), verb(system, argument)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{found}\n{found.status}, {clock() - start:.0f} s, {peak:.2f} GiB", flush=True)


def isolas(count=40):
    """Isolas of cycles round a stable equilibrium near `x0`, of random shapes, rates and widths."""

    def field(t, u, p):
        x, y = (u[0] - p["shift"]) / p["a"], u[1] / p["b"]
        square, place = x * x + y * y, (p["p"] - p["middle"]) / p["half"]
        g = p["rate"] * (0.5 - (square - 2) ** 2 - place**2 / 2) / (1 + p["limit"] * square**2)
        return jnp.array([p["a"] * (g * x - y), p["b"] * (g * y + x), p["k"] * (u[0] - u[2])])

    rng, found = np.random.default_rng(6), 0
    for _ in range(count):
        ends = np.log([[0.01, 0.01, 0.03, 0.03, 0.1, 0.01], [100, 100, 3, 0.3, 10, 0.3]])
        a, b, rate, half, k, near = np.exp(rng.uniform(*ends))
        middle, shift, limit = rng.uniform(-0.7, 0.7), a * rng.choice([0, 3]), rng.choice([0, 0.5])
        params = {"p": 0, "a": a, "b": b, "rate": rate, "half": half, "k": k}
        params |= {"middle": middle, "shift": shift, "limit": limit}
        x0 = [shift, 0, 0] + near * rng.normal(size=3) * [a, b, a]
        points = ji.bifurcations(ji.Flow(field, x0, params), {"p": (-1, 1)}).of("fold of cycles")
        folds = [point.params["p"] - middle for point in points]
        found += len(folds) == 2 and np.allclose(folds, [-half, half], 0, 1e-6)
    print(f"both folds within 1e-6: {found} of {count}")


def picture():
    from jaxinfer.plot.canvas import windowless_figure

    figure, neuron = windowless_figure(13, 4.2), MODELS["Hodgkin-Huxley"]
    left, right = figure.subplots(1, 2)
    ji.bifurcations(neuron.system, neuron.ranges).plot(left)
    ji.bifurcations(ji.systems.rossler(), {"a": (0.05, 0.25), "c": (2, 6)}).plot(right)
    figure.savefig(Path(__file__).parents[1] / "docs/images/neuron.png", dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", default=[""], help="models whose names start so")
    parser.add_argument("--planes", action="store_true", help="compare in two parameters instead")
    parser.add_argument("--large", action="store_true", help="try 500 variables instead")
    parser.add_argument("--isolas", action="store_true", help="look for isolated cycles instead")
    parser.add_argument("--picture", action="store_true", help="draw the manual's figure instead")
    options = parser.parse_args()
    for other in picture, large, isolas:
        if getattr(options, other.__name__):
            return other()
    sys.path.append(os.path.join(os.environ["AUTO_DIR"], "python"))
    import auto

    models = PLANES if options.planes else MODELS
    chosen = {name: model for name, model in models.items() if name.startswith(tuple(options.only))}
    if options.planes:
        return [compare_plane(auto, name, model) for name, model in chosen.items()]
    print(f"{'model':20} AUTO  found  more   AUTO s   ours s  ratio  sweep=0  first s  [not found]")
    ratios = [compare(auto, name, model) for name, model in chosen.items()]
    print("median ratios: {:.2f}, and {:.2f} with sweep=0".format(*np.median(ratios, axis=0)))


if __name__ == "__main__":
    main()
