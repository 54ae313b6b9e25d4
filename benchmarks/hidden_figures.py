"""The inference paper's Figs. 4 and 5, and its Fig. 3 from any record with a pressure channel.

python -m benchmarks.hidden_figures RECORD.hea [--folder .]
"""

import argparse
from pathlib import Path

import numpy as np
from scipy import signal

import jaxinfer as ji
from benchmarks.hidden import DT, SAMPLES, pipeline, pressure, surrogate
from jaxinfer.plot.canvas import windowless_figure

STYLES = {
    "true": {"color": "black", "linewidth": 1.8},
    "pipeline": {"color": "tab:orange", "linewidth": 1},
    "likelihood": {"color": "tab:cyan", "linewidth": 1},
}


def spectrum(axes, x, rate, top, **style):
    f, power = signal.welch(x, rate, nperseg=int(60 * rate), nfft=int(240 * rate))
    axes.semilogy(f[f <= top], power[f <= top], **style)
    axes.set(xlabel="frequency (Hz)", ylabel="power density")


def figure3(record):
    channel, figure = ji.io.read(record, "ABP", until=280)["ABP"], windowless_figure(10, 3.5)
    left, right = figure.subplots(1, 2)
    t = np.arange(int(20 * channel.rate)) / channel.rate
    left.plot(t, channel.signal[: t.size], color="black", linewidth=1)
    left.set(xlabel="time (s)", ylabel=f"pressure ({channel.unit})", title=f"(a) {record.stem}")
    spectrum(right, channel.signal, channel.rate, 5, color="black", linewidth=1)
    right.set_title("(b) its spectrum")
    return figure


def figure4(states, models):
    """Each model is simulated with a noise of its own."""
    runs = {name: ji.simulate(m, SAMPLES * DT, DT, key=1).x for name, m in models.items()}
    figure = windowless_figure(12, 3.5)
    panels = {"(a) x1": [0], "(b) x2": [1], "(c) x1 + x2": [0, 1]}
    for axes, (title, columns) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for name, x in ({"true": states} | runs).items():
            spectrum(axes, x[:, columns].sum(axis=1), 1 / DT, 3.5, label=name, **STYLES[name])
        axes.set_title(title)
    axes.legend()
    return figure


def figure5(states, models):
    """All models start from the same state, and run without noise."""
    figure = windowless_figure(12, 4)
    left, right = figure.subplots(1, 2, width_ratios=[2, 1])
    for name, model in ({"true": ji.systems.two_oscillators()} | models).items():
        quiet = ji.systems.two_oscillators(noise=None, x0=states[SAMPLES // 2], **model.params)
        run = ji.simulate(quiet, time=20, dt=DT / 2)
        left.plot(run.t, pressure(run.x.T), label=name, **STYLES[name])
        right.plot(pressure(run.x[:500].T), pressure(run.x[:500, 2:].T), **STYLES[name])
    left.set(xlabel="time (s)", ylabel="x1 + x2", title="(a) the signal")
    right.set(xlabel="x1 + x2", ylabel="y1 + y2", title="(b) its first 5 s in the phase plane")
    figure.legend(loc="outside lower center", ncols=3)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("record", type=Path)
    parser.add_argument("--folder", type=Path, default=Path())
    arguments = parser.parse_args()
    figure3(arguments.record).savefig(arguments.folder / "figure3.png")
    states = surrogate(0)
    start = pipeline(pressure(states.T))
    fit = ji.fit(start, pressure(states.T), DT, observe=pressure, filter=ji.filters.Extended())
    for draw in (figure4, figure5):
        figure = draw(states, {"pipeline": start, "likelihood": fit.system})
        figure.savefig(arguments.folder / f"{draw.__name__}.png")
