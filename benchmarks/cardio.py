"""`cardiorespiratory` on real records, and on simulated pulses whose coupling is known.

python -m benchmarks.cardio records FOLDER    # eight records of the PhysioNet/CinC Challenge 2015
python -m benchmarks.cardio ecg FOLDER        # their coupling, beside that of the ECG's beat times
python -m benchmarks.cardio forward           # breathing drives the heart
python -m benchmarks.cardio reverse           # the heart drives breathing, near a resonance
python -m benchmarks.cardio none              # no coupling
python -m benchmarks.cardio network           # false and real links among 20 oscillators
"""

import argparse
from pathlib import Path

import numpy as np
from scipy import ndimage, signal, stats

import jaxinfer as ji
from jaxinfer.physiology.regression import LockedError

RECORDS = ["a754s", "a847l", "b708s", "b824s", "v522s", "v596s", "v658s", "v779l"]
LENGTH = 280  # an alarm sounds at 300 s
HEART, BREATHING = (0.7, 3.5), (0.08, 0.8)


def peak(x, rate, band):
    window = int(60 * rate)
    f, power = signal.welch(x, rate, nperseg=window, nfft=16 * window, detrend="linear")
    return f[np.argmax(power * (f >= band[0]) * (f <= band[1]))]


def records(folder):
    print("record  heart: peak    fit  simulated  breathing: peak    fit  simulated   PLV  reach")
    for name in RECORDS:
        pressure, chest = (ji.io.read(folder / name, c, until=LENGTH)[c] for c in ("ABP", "RESP"))
        result = ji.physiology.cardiorespiratory(pressure.signal, pressure.rate)
        system = result.posterior.system
        x = ji.simulate(system, time=10 * LENGTH, dt=0.05).x[:, ::2]
        row = name
        for channel, band, rate, simulated in [
            (pressure, HEART, result.heart_rate, x[:, 1]),
            (chest, BREATHING, result.breathing_rate, x[:, 0]),
        ]:
            known = peak(channel.signal, channel.rate, band)
            row += f"{known:14.3f} {rate / known - 1:+6.1%}"
            row += f"{peak(simulated, 20, band) / known - 1:+11.1%}   "
        ratio = signal.hilbert(signal.detrend(chest.signal)) / signal.hilbert(result.respiratory)
        locking = abs(np.exp(1j * np.angle(ratio)).mean())
        print(f"{row}{locking:.2f} {np.max(np.abs(x) / system.params['amplitudes']):6.2f}")


def beat_times(leads, rate, heart):
    """From the ECG's `leads`: the times at which they best match their median QRS complex."""
    fast = signal.sosfiltfilt(signal.butter(2, [5, 30], "band", fs=rate, output="sos"), leads)
    fast /= fast.std(axis=1, keepdims=True)
    around, apart = np.arange(-int(0.08 * rate), int(0.08 * rate) + 1), 0.7 * rate / heart
    match = np.sum(fast**2, axis=0)
    for _ in range(2):
        at = signal.find_peaks(match, distance=apart)[0][1:-1]
        template = np.median(fast[:, at[:, None] + around], axis=1)
        match = sum(np.correlate(x, t, "same") for x, t in zip(fast, template, strict=True))
    return vertex(match, signal.find_peaks(match, distance=apart)[0]) / rate


def vertex(y, at):
    """The places of the peaks of `y` near the samples `at`, between samples."""
    return at + (y[at - 1] - y[at + 1]) / (2 * (y[at - 1] - 2 * y[at] + y[at + 1]))


def regress(y, design):
    """The coefficients of all but the first column, with a covariance from 20 blocks."""
    fit = np.linalg.lstsq(design, y)[0]
    scores = [b.sum(axis=0) for b in np.array_split(design * (y - design @ fit)[:, None], 20)]
    errors = (scores @ np.linalg.inv(design.T @ design))[:, 1:]
    return fit[1:], errors.T @ errors * 20 / 19


def ecg(folder):
    """The reference is apart from jaxinfer's analysis: each beat is one turn of the heart."""
    for name in RECORDS:
        record = ji.io.read(folder / name, until=LENGTH)
        channels = ("I" if name == "b824s" else "II", "V", "ABP", "RESP")
        *leads, pressure, chest = (np.nan_to_num(record[c].signal) for c in channels)
        rate = record["ABP"].rate
        link = ji.physiology.cardiorespiratory(record["ABP"].signal, rate).coupling
        band = peak(chest, rate, BREATHING) * np.array([0.5, 1.5])
        slow = signal.sosfiltfilt(signal.butter(4, band, "band", fs=rate, output="sos"), chest)
        orders = link.terms[link.terms[:, 1] == 0, 0]
        waves = np.exp(1j * np.outer(np.angle(signal.hilbert(slow)), orders)).view(float)
        beats = beat_times(np.array(leads), rate, peak(pressure, rate, HEART))
        beats = beats[(beats > 5) & (beats < LENGTH - 5)]
        lengths, at = np.diff(beats), np.round(beats * rate).astype(int)
        normal = abs(lengths / ndimage.median_filter(lengths, 21) - 1) < 0.2
        normal = ndimage.binary_erosion(normal)  # An odd beat disturbs its neighbours.
        ones = np.ones((normal.sum(), 1))
        pulls = np.diff(np.cumsum(waves, axis=0)[at], axis=0)[normal] / rate
        turns = 2 * np.pi * lengths[normal] / lengths[normal].mean()
        c, covariance = regress(-turns, np.hstack([ones, pulls]))
        strength = max(c @ c - np.trace(covariance), 0) ** 0.5
        stderr = np.sqrt(c @ covariance @ c / (c @ c))
        hotelling = c @ np.linalg.solve(covariance, c) * (20 - c.size) / (19 * c.size)
        # The pulse arrives where the pressure rises most steeply.
        slope = signal.savgol_filter(pressure, 15, 3, deriv=1)
        beat = np.arange(int(rate * np.median(lengths)))
        near = at + np.argmax(slope[at[:, None] + beat].mean(axis=0)) - 15
        steepest = near + np.argmax(slope[near[:, None] + np.arange(31)], axis=1)
        delay = np.clip(vertex(slope, steepest), steepest - 1, steepest + 1) / rate - beats
        sway = regress(delay[1:][normal], np.hstack([ones, waves[at[1:]][normal]]))[0]
        print(
            f"{name}  ECG {strength:.3f} ± {stderr:.3f}, "
            f"p = {stats.f.sf(hotelling, c.size, 20 - c.size):.3f}, {normal.mean():.0%} of beats; "
            f"pressure {link.strength:.3f} ({link.interval[0]:.3f} to {link.interval[1]:.3f}), "
            f"adjusted p = {link.adjusted_p_value:.3f}; arrival {1e3 * np.linalg.norm(sway):.1f} ms"
        )


def pulses(case, seeds):
    rows = []
    for seed in range(seeds):
        random = np.random.default_rng([seed, len(case)])
        heart, breathing, strength = random.uniform([0.7, 0.12, 0.1], [3, 0.6, 0.5])
        strengths = {"coupling": strength * (case == "forward")}
        if case == "reverse":  # a fifth of the breathing rate away from 3:1, at the edge of locking
            breathing = random.uniform(0.25, 0.6)
            heart, strength = breathing * random.choice([2.8, 3.2]), 0.1
            strengths["reverse_coupling"] = strength
        x = ji.physiology.simulated_pulse(heart, breathing, **strengths, key=seed)
        result = ji.physiology.cardiorespiratory(x, 50, key=seed)
        link, other = (result.coupling, result.reverse_coupling)[:: -1 if case == "reverse" else 1]
        row = {f"{k.source} → {k.target} significant": k.significant for k in (link, other)}
        row["heart → breathing resolved"] = result.reverse_coupling.terms.size > 0
        if case != "none":
            row["direction right"] = link.direction > 0
            row["strength in its 95% interval"] = link.interval[0] < strength < link.interval[1]
        error = abs(result.heart_rate - heart) / result.heart_rate_stderr
        rows.append(row | {"heart rate in its 95% interval": error < 1.96})
    for name in rows[0]:
        print(f"{name}: {sum(row[name] for row in rows)} of {seeds}")


def oscillators(strength, seed, size=20, time=300, dt=0.1):
    """Noisy phases, of which the first drives the second, the third the fourth, and so on."""
    random = np.random.default_rng([seed, size])
    x = np.cumsum(random.normal(0, 0.2 * dt**0.5, (round(time / dt) + 1, size)), axis=0)
    x += np.outer(np.arange(len(x)) * dt, random.uniform(4, 10, size))
    pull = np.zeros(size // 2)
    for row in x:
        row[1::2] += pull
        pull += strength * dt * np.sin(row[::2] - row[1::2])
    return x


def networks(seeds, strength, order, filtered):
    real = {(f"x{i}", f"x{i + 1}") for i in range(1, 20, 2) if strength}
    rows = []
    for seed in range(seeds):
        x = oscillators(strength, seed)
        given = (ji.physiology.phases(np.cos(x), 10),) if filtered else (x, 0.1)
        try:
            links = ji.physiology.phase_coupling(*given, order=order, key=seed).links
        except LockedError:
            print(f"network {seed} is refused as locked")
            links = {}
        alone = {pair for pair, link in links.items() if link.p_value <= 0.05}
        found = {pair for pair, link in links.items() if link.significant}
        rows.append([[bool(s - real), len(s - real), len(s & real)] for s in (alone, found)])
    for name, (wrong, false, true) in zip(["p_value", "significant"], np.sum(rows, 0), strict=True):
        print(f"{name}: {false} false links in {wrong} of {seeds} networks", end=", ")
        print(f"{true} of {seeds * len(real)} real links")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", choices=["records", "ecg", "forward", "reverse", "none", "network"])
    parser.add_argument("folder", type=Path, nargs="?", default=Path())
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--strength", type=float, default=0, help="of ten links in a network")
    parser.add_argument("--order", type=int, default=2)
    parser.add_argument("--filtered", action="store_true", help="take the phases from signals")
    arguments = parser.parse_args()
    if arguments.case in ("records", "ecg"):
        {"records": records, "ecg": ecg}[arguments.case](arguments.folder)
    elif arguments.case == "network":
        networks(arguments.seeds, arguments.strength, arguments.order, arguments.filtered)
    else:
        pulses(arguments.case, arguments.seeds)
