# %% [markdown]
# # Heart and breathing from blood pressure
#
# One pressure signal carries two rhythms: the pulse, and a slow swell with each breath. We separate
# them and ask whether breathing speeds and slows the heart. This is a research tool, not a medical
# device.
#
# ## A pulse whose coupling is known
#
# Here the heart's phase velocity gains 0.3 sin(breathing phase), in radians a second.

# %%
import os
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import jaxinfer as ji

rate = 50
pressure = ji.physiology.simulated_pulse(heart_rate=1.2, breathing_rate=0.27, coupling=0.3)
_, axes = plt.subplots(figsize=(9, 2.5))
axes.plot(np.arange(15 * rate) / rate, pressure[: 15 * rate])
axes.set(xlabel="time (s)", ylabel="mmHg")

# %%
result = ji.physiology.cardiorespiratory(pressure, rate)
print(result)
result.plot()

# %% [markdown]
# The coupling function has vertical stripes: the heart's speed depends on the phase of breathing,
# and not on its own. The p-value comes from surrogates in which the two rhythms are unrelated.
# It and the error bar allow for breathing's effect on the time that a pulse takes to arrive.
#
# A method that finds coupling should also fail to find it. Switch it off, and drop four seconds of
# signal too. Gaps are left out, never bridged.

# %%
uncoupled = ji.physiology.simulated_pulse(heart_rate=1.2, breathing_rate=0.27, coupling=0)
uncoupled[5000:5200] = np.nan
control = ji.physiology.cardiorespiratory(uncoupled, rate)
print(control.coupling, control.excluded, sep="\n")

# %% [markdown]
# ## A real record
#
# This cell runs if the record is there. It is `a754s` of the PhysioNet/CinC Challenge 2015
# (Clifford et al. 2015; Goldberger et al. 2000), and the manual's page on heart and breathing shows
# how to fetch it. The fit sees only the pressure, so the recorded breathing is a fair test.

# %%
header = Path(os.environ.get("JAXINFER_DATA", "."), "cinc2015", "a754s.hea")
if header.exists():
    record = ji.io.read(header, ["ABP", "RESP"], until=280)
    patient = ji.physiology.cardiorespiratory(record["ABP"], record["ABP"].rate)
    print(patient)

    _, (recorded, inferred) = plt.subplots(2, sharex=True, figsize=(9, 4))
    recorded.plot(record.t, record["RESP"].signal)
    inferred.plot(record.t, patient.respiratory)
    recorded.set(ylabel="recorded breathing")
    inferred.set(ylabel="from pressure (mmHg)", xlabel="time (s)", xlim=(0, 60))
