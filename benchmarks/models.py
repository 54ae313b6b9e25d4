"""Delays, events and SBML models beside JiTCDDE, diffrax and libRoadRunner, in CPU seconds.

    python -m benchmarks.models [delays] [events] [periods] [clock]

The last two need BioModels 16 and 73 in the folder `sbml` of `JAXINFER_DATA`. jaxinfer has its
defaults. A peer is tried at ever finer settings, until it is as accurate as the row asks.
Compilation is left out on both sides, and a slow peer runs every few members only.
"""

import os
import warnings
from pathlib import Path
from time import process_time

import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp

import jaxinfer as ji
from benchmarks.sizes import main


def timed(run, members, compiles=True):
    """Its result, and milliseconds for each member once it is compiled."""
    if compiles:
        run()
    start = process_time()
    return run(), 1e3 * (process_time() - start) / members


def compare(title, ours, peers, error, enough=0.0):
    """`peers` yields a name, a result and a time. The first that is as accurate ends the row.

    Its multiple is returned.
    """
    print(f"\n{title}\n{'':34} ms each  × ours    error")
    aim = max(error(ours[0]), enough)
    for name, (result, each) in [("jaxinfer", ours)]:
        print(f"{name:34} {each:7.3f} {1:7.1f} {error(result):8.1e}", flush=True)
    for name, (result, each) in peers:
        print(f"{name:34} {each:7.3f} {each / ours[1]:7.1f} {error(result):8.1e}", flush=True)
        if error(result) <= aim:
            break
    return each / ours[1]


def delays():
    import jitcdde
    import symengine

    tau, time, k = np.linspace(10, 30, 256), 2e4, 4
    some, delay, y = tau[4::16], symengine.Symbol("tau"), jitcdde.y
    past = y(0, jitcdde.t - delay)
    options = {"control_pars": [delay], "max_delay": 30, "verbose": False, "delays": [0, delay]}
    peer = jitcdde.jitcdde_lyap([0.2 * past / (1 + past**10) - 0.1 * y(0)], n_lyap=k, **options)
    peer.compile_C()

    def theirs(tolerance):
        found = []
        for value in some:
            peer.purge_past()
            peer.constant_past([0.9])
            peer.set_parameters(value)
            peer.set_integration_parameters(rtol=tolerance, atol=tolerance / 100)
            peer.adjust_diff()
            rows = [peer.integrate(t)[1:] for t in np.arange(100, time + 1100, 100)][10:]
            found.append(np.average([r[0] for r in rows], 0, [r[1] for r in rows]))
        return np.array(found)

    def field(t, x, p, past):
        return 0.2 * past[0] / (1 + past[0] ** 10) - 0.1 * x

    system = ji.Flow(field, [0.9], {"tau": 17.0}, delays=["tau"])
    ours = timed(
        lambda: ji.sweep(system, {"tau": tau}, time=time, k=k).exponents.values[4::16], 256
    )
    with warnings.catch_warnings(action="ignore"):
        exact = theirs(1e-6)
        rows = (
            (f"JiTCDDE, rtol {r:g}", timed(lambda r=r: theirs(r), 16, False))
            for r in (1e-2, 1e-3, 1e-4)
        )
        title = "256 Mackey-Glass spectra, 4 exponents. Error: the mean miss of JiTCDDE at 1e-6"
        compare(title, ours, rows, lambda found: np.abs(found - exact).mean(), 2e-4)


def events():
    import diffrax
    import optimistix

    currents, time, spikes = np.linspace(5, 15, 1000), 1000.0, 36

    def field(t, x, p):
        return jnp.array(
            [0.04 * x[0] ** 2 + 5 * x[0] + 140 - x[1] + p["I"], 0.02 * (0.2 * x[0] - x[1])]
        )

    def reset(t, x, p):
        return jnp.array([-65.0, x[1] + 8])

    def exact_times(current):
        def spike(t, x):
            return x[0] - 30

        def rate(t, x):
            return [0.04 * x[0] ** 2 + 5 * x[0] + 140 - x[1] + current, 0.02 * (0.2 * x[0] - x[1])]

        spike.terminal, times, x = True, [0.0], [-65, -13]
        for _ in range(10):
            run = solve_ivp(
                rate, (times[-1], time), x, "DOP853", events=spike, rtol=1e-13, atol=1e-13
            )
            times, x = [*times, run.t[-1]], [-65, run.y[1, -1] + 8]
        return times[1:]

    def theirs(solver, tolerance):
        event = diffrax.Event(lambda t, y, args, **_: y[0] - 30, optimistix.Newton(1e-10, 1e-10))
        options = {"stepsize_controller": diffrax.PIDController(tolerance, tolerance)}
        options |= {"event": event, "adjoint": diffrax.ForwardMode(), "throw": False}

        def neuron(current):
            def spike(state, _):
                t, x = state
                run = diffrax.diffeqsolve(
                    diffrax.ODETerm(field), solver, t, time, 0.1, x, {"I": current}, **options
                )
                return (run.ts[0], reset(t, run.ys[0], None)), run.ts[0]

            return jax.lax.scan(spike, (0.0, jnp.array([-65.0, -13])), length=spikes)[1]

        run = jax.jit(jax.vmap(neuron))
        return timed(lambda: np.asarray(run(currents)), len(currents))

    spike = ji.Event(lambda t, x, p: x[0] - 30, reset)
    system = ji.Flow(field, [-65.0, -13], {"I": 10.0}, events=[spike])
    ours = timed(lambda: ji.simulate(system, time, 1, over={"I": currents}).events[0], 1000)
    assert ours[0].shape[1] <= spikes
    exact = np.array([exact_times(current) for current in currents[::100]])
    rows = ((f"diffrax Tsit5, tolerance {r:g}", theirs(diffrax.Tsit5(), r)) for r in (1e-9, 1e-10))
    title = "1,000 Izhikevich neurons for a second. Error: the worst of ten spike times, in ms"
    with jax.enable_x64(True):
        compare(title, ours, rows, lambda times: np.abs(times[::100, :10] - exact).max())


def runner_period(runner, name, transient, window):
    """From the first and the last upward crossing of its mean by a species."""
    runner.simulate(0, transient, 2, [name])
    t, x = runner.simulate(transient, transient + window, int(4 * window), ["time", name]).T
    x = x - x.mean()
    up = np.flatnonzero((x[:-1] < 0) & (x[1:] >= 0))
    times = t[up] - x[up] * (t[1] - t[0]) / (x[up + 1] - x[up])
    return np.diff(times).mean() if len(up) > 1 else np.nan


def periods():
    import roadrunner

    folder, random = Path(os.environ["JAXINFER_DATA"], "sbml"), np.random.default_rng(0)
    system = ji.io.read_model(file := folder / "BIOMD0000000016.xml")
    names = ["rM.Vs", "rmRNAd.Vm", "rVd.Vd"]
    sets = {name: system.params[name] * random.uniform(0.85, 1.15, 1000) for name in names}
    runner = roadrunner.RoadRunner(roadrunner.RoadRunner.getParamPromotedSBML(str(file)))

    def theirs(tolerance, transient, window=72):
        runner.integrator.relative_tolerance, found = tolerance, []
        runner.integrator.absolute_tolerance, runner.integrator.stiff = tolerance, False
        runner.integrator.maximum_num_steps = 10**7
        for i in range(0, 1000, 5):
            runner.reset()
            for name in names:
                runner[name.replace(".", "_")] = sets[name][i]
            found.append(runner_period(runner, "M", transient, window))
        return np.array(found)

    exact = theirs(1e-9, 2000, 240)
    ours = timed(lambda: ji.lyapunov_spectrum(system, over=sets, k=1).period[::5], 1000)
    cycles = np.isfinite(ours[0])  # The others come to rest.
    settings = [(1e-4, 100), (1e-5, 100), (1e-5, 200), (1e-6, 200), (1e-6, 400), (1e-7, 800)]
    rows = (
        (f"libRoadRunner, {r:g}, after {t} h", timed(lambda r=r, t=t: theirs(r, t), 200, False))
        for r, t in settings
    )
    title = "1,000 periods of Goldbeter's clock. Error: the 95th percentile; 5e-4 is enough"
    return compare(
        title, ours, rows, lambda found: np.quantile(abs(found / exact - 1)[cycles], 0.95), 5e-4
    )


def clock():
    import roadrunner

    folder = Path(os.environ["JAXINFER_DATA"], "sbml")
    clock = ji.io.read_model(file := folder / "BIOMD0000000073.xml")
    # The transcription of Per and of Bmal1, and the decay of Per's mRNA.
    start, free = process_time(), ["reaction_9.Vs", "reaction_0.vsb", "reaction_26.V"]
    bounds = {name: (0.5 * clock.params[name], 2 * clock.params[name]) for name in free}
    design = ji.design(clock, ji.targets.Period(26), bounds)
    print(f"\nThe 16-species clock, designed in {process_time() - start:.0f} s: {design.params}")
    runner = roadrunner.RoadRunner(roadrunner.RoadRunner.getParamPromotedSBML(str(file)))
    runner.integrator.maximum_num_steps, runner.integrator.relative_tolerance = 10**7, 1e-9
    for name, value in design.params.items():
        runner[name.replace(".", "_")] = float(value)
    found = runner_period(runner, clock.names[0], 5000, 520)
    print(
        f"reached {design.reached}, period {design.spectrum.period:.4f}; libRoadRunner {found:.4f}"
    )


if __name__ == "__main__":
    main(__doc__, {case.__name__: case for case in (delays, events, periods, clock)})
