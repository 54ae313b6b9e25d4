"""Regimes and exponents under default settings, beside references from a second integrator.

    python -m benchmarks.trust [part of a name ...]
    python -m benchmarks.trust --units 4       # each system in four random sets of units
    python -m benchmarks.trust --references    # computes those that trust_references.json lacks

The reference is the classical Runge-Kutta method with a fixed step, in eight lanes whose steps
differ, under a smooth window. It shares no code with the package. A stiff system's is SciPy's
Radau, which gives the eigenvalues at rest, or the period of a cycle. An exponent is covered if the
two differ by less than 1.96 times their combined error.
"""

import argparse
import json
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp

import jaxinfer as ji
from benchmarks.trust_systems import CASES, CHAOS, CYCLE, HYPER, REST, TORUS

FILE = Path(__file__).with_name("trust_references.json")
STEPS, LANES = 300_000, 8


def stored():
    return json.loads(FILE.read_text())


def explicit(case):
    steps, size, discrete = STEPS * case.longer, len(case.x0), case.step == 1

    def moved(t, y):
        tangents = jax.vmap(lambda v: jax.jvp(lambda x: case.field(t, x), (y[0],), (v,))[1])
        return jnp.concatenate([case.field(t, y[0])[None], tangents(y[1:])])

    def lane(h, x):
        def advance(i, carry):
            (y, total, weights), t = carry, i * h
            a = moved(t, y)
            if not discrete:
                b = moved(t + h / 2, y + h / 2 * a)
                c = moved(t + h / 2, y + h / 2 * b)
                a = y + h / 6 * (a + 2 * b + 2 * c + moved(t + h, y + h * c))
            rows, lengths, rest = [a[0]], [], a[1:]
            for _ in range(size):
                lengths.append(jnp.linalg.norm(rest[0]))
                rows.append(rest[0] / lengths[-1])
                rest = rest[1:] - jnp.outer(rest[1:] @ rows[-1], rows[-1])
            phase = jnp.clip((i / steps - 0.2) / 0.8, 0, 1)
            weight = jnp.sin(np.pi / 2 * jnp.minimum(5 * jnp.minimum(phase, 1 - phase), 1)) ** 4
            return jnp.stack(rows), total + weight * jnp.log(jnp.stack(lengths)), weights + weight

        frame = np.linalg.qr(np.random.default_rng(1).normal(size=(size, size)))[0]
        start = jnp.concatenate([x[None], frame]), jnp.zeros(size), 0.0
        _, total, weights = jax.lax.fori_loop(0, steps, advance, start)
        return -jnp.sort(-total) / weights / h

    h = np.ones(LANES) if discrete else case.step * np.linspace(1, 0.6, LANES)
    starts = np.add.outer(1e-9 * np.arange(LANES), case.x0)
    found = np.asarray(jax.jit(jax.vmap(lane, in_axes=(0, 0)))(h, starts))
    spread = found.std(0, ddof=1)
    if case.regime in (CHAOS, HYPER):  # 1.2 is Student's widening for eight lanes.
        return {"exponents": found.mean(0), "stderr": 1.2 * spread / LANES**0.5}
    # Regular lanes differ only by their steps and their ends, and those errors do not average out.
    # Shear alone stretches a tangent in proportion to the time, which looks like a few e-folds.
    mean, time = found.mean(0), steps * case.step
    shear = np.where(abs(mean) * time < 4, abs(mean), 0)
    return {"exponents": mean, "stderr": 2 * spread + shear + 0.01 / time}


def implicit(case):
    field, jacobian = jax.jit(case.field), jax.jit(jax.jacfwd(case.field, 1))
    options = {"method": "Radau", "jac": jacobian, "rtol": 1e-8, "atol": 1e-14}
    if case.regime == REST:
        end = solve_ivp(field, [0, 1e13], np.array(case.x0, float), **options).y[:, -1]
        rates = np.sort(np.linalg.eigvals(jacobian(0.0, end)).real)[::-1]
        return {"exponents": rates, "stderr": np.full(len(rates), 1e-9 * abs(rates).max())}

    def rising(t, x):
        return x[0] - 1.1 * case.x0[0] / (1 + (case.x0[0] > 1))

    rising.direction, rising.terminal = 1, 3
    times = solve_ivp(field, [0, 1e9], np.array(case.x0, float), events=rising, **options).t_events
    return {"exponents": np.zeros(1), "stderr": np.zeros(1), "period": np.diff(times[0])[-1:]}


def references():
    known = stored() if FILE.exists() else {}
    for case in CASES:
        if case.name not in known:
            with jax.enable_x64(True):
                found = (explicit if case.step else implicit)(case)
            known[case.name] = {n: [float(f"{v:.9g}") for v in a] for n, a in found.items()}
            print(
                case.name,
                case.regime,
                np.round(found["exponents"], 5),
                found["stderr"].max(),
                flush=True,
            )
            rows = (
                f"{json.dumps(n, ensure_ascii=False)}: {json.dumps(v)}" for n, v in known.items()
            )
            FILE.write_text("{\n" + ",\n".join(rows) + "\n}\n")


def covered(spectrum, reference, errors=1.96):
    """For each exponent that the reference has."""
    count = len(reference["exponents"])
    miss = abs(spectrum.exponents[:count] - reference["exponents"])
    return miss <= errors * np.hypot(spectrum.stderr[:count], reference["stderr"])


def seconds():
    """Of the processor, with the compiler's."""
    return sum(os.times()[:4])


def report(cases):
    known, rows = stored(), []
    for case in cases:
        start, system = seconds(), case.system()
        spectrum, cold = ji.lyapunov_spectrum(system), seconds() - start
        ji.lyapunov_spectrum(system)
        warm, reference = seconds() - start - cold, known[case.name]
        decided = spectrum.regime != "undecided"
        wrong = decided & (spectrum.regime != case.regime)
        wrong |= abs(spectrum.period / reference.get("period", [np.nan])[0] - 1) > 1e-4
        inside = covered(spectrum, reference) if decided else []
        rows.append((wrong, not decided, np.sum(inside), len(inside), cold, warm))
        print(
            f"{case.name:32} {spectrum.regime:13} {spectrum.status:9} {'WRONG' * int(wrong):5} "
            f"λ1 {spectrum.exponents[0]:9.5f} ± {spectrum.stderr[0]:.5f} for "
            f"{reference['exponents'][0]:9.5f}  covered {np.sum(inside):.0f} of {len(inside)}  "
            f"dimension {spectrum.dimension:.2f}  {cold:4.1f} s cold, {warm:.2f} s warm",
            flush=True,
        )
    if rows:
        (wrong, undecided, inside, count), slowest = np.sum(rows, 0)[:4], np.max(rows, 0)[4:]
        regular = sum(case.regime in (REST, CYCLE, TORUS) for case in cases)
        print(
            f"{len(cases)} systems, {regular} regular. {wrong:.0f} wrong, {undecided:.0f} "
            f"undecided, {inside:.0f} of {count:.0f} exponents covered ({inside / count:.1%}). The "
            f"slowest call took {slowest[0]:.1f} CPU seconds cold, and {slowest[1]:.1f} warm."
        )


def in_other_units(case, count, random):
    """Spectra with each variable's unit, and a flow's time, changed by up to 1e15 either way."""

    def field(t, y, p):
        return p["speed"] * p["unit"] * case.field(t * p["speed"], y / p["unit"])

    over = {"unit": 10 ** random.uniform(-15, 15, (count, len(case.x0)))}
    over["speed"] = 10 ** random.uniform(-15, 15, count) if case.step != 1 else np.ones(count)
    params, over["x0"] = {name: a[0] for name, a in over.items()}, case.x0 * over["unit"]
    system = type(case.system())(field, over["x0"][0], params)
    return ji.lyapunov_spectrum(system, over=over), over["speed"]


def report_units(cases, count, seed):
    known, rows = stored(), []
    for case in cases:
        random = np.random.default_rng([seed, *case.name.encode()])
        (spectra, speed), reference = in_other_units(case, count, random), known[case.name]
        decided, listed = spectra.regime != "undecided", len(reference["exponents"])
        wrong = decided & (spectra.regime != case.regime)
        wrong |= abs(spectra.period * speed / reference.get("period", [np.nan])[0] - 1) > 1e-4
        exponents, stderr = (
            a[:, :listed] / speed[:, None] for a in (spectra.exponents, spectra.stderr)
        )
        miss = abs(exponents - reference["exponents"]) / np.hypot(stderr, reference["stderr"])
        rows.append(
            (wrong.sum(), (~decided).sum(), (miss[decided] <= 1.96).sum(), miss[decided].size)
        )
        if wrong.any() or not decided.all() or (miss > 5).any():
            print(case.name, spectra.regime, spectra.status, miss.max(1).round(1), flush=True)
    wrong, undecided, inside, total = np.sum(rows, 0)
    print(
        f"{len(cases)} systems in {count} sets of units: {wrong} wrong, {undecided} undecided, "
        f"{inside / total:.1%} of exponents covered"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--references", action="store_true")
    parser.add_argument("--units", type=int)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    cases = [case for case in CASES if any(part in case.name for part in options.names)]
    if options.units:
        return report_units(cases, options.units, options.seed)
    if options.references:
        return references()
    report(cases)


if __name__ == "__main__":
    main()
