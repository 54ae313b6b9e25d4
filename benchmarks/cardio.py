"""`cardiorespiratory` on real records, and on simulated pulses whose coupling is known.

python -m benchmarks.cardio records FOLDER    # eight records of the PhysioNet/CinC Challenge 2015
python -m benchmarks.cardio forward           # breathing drives the heart
python -m benchmarks.cardio reverse           # the heart drives breathing, near a resonance
python -m benchmarks.cardio none              # no coupling
"""

import argparse
from pathlib import Path

import numpy as np
from scipy import signal

import jaxinfer as ji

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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", choices=["records", "forward", "reverse", "none"])
    parser.add_argument("folder", type=Path, nargs="?", default=Path())
    parser.add_argument("--seeds", type=int, default=100)
    arguments = parser.parse_args()
    if arguments.case == "records":
        records(arguments.folder)
    else:
        pulses(arguments.case, arguments.seeds)
