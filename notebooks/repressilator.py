# %% [markdown]
# # Does the repressilator keep ticking?
#
# Elowitz and Leibler (2000) built a ring of three genes, each of which represses the next, and
# watched one bacterium glow for ten hours. We fit their model to that record, ask what the fitted
# equations do in the long run, and find the smallest change that alters it.
#
# The problem is the folder `Elowitz_Nature2000` of
# github.com/Benchmarking-Initiative/Benchmark-Models-PEtab. Put it in a folder `petab`, either
# here or in the folder that `JAXINFER_DATA` names. Reading it needs the extra `petab`.

# %%
import os
from pathlib import Path

import matplotlib.pyplot as plt

import jaxinfer as ji

folder = Path(os.environ.get("JAXINFER_DATA", "."), "petab", "Elowitz_Nature2000")
published = ji.io.read_problem(folder / "Elowitz_Nature2000.yaml")
print(published)

# %% [markdown]
# ## The fit
#
# One reporter cannot determine 21 numbers. We estimate the ring's Hill coefficient, lifetimes and
# rate of transcription, and the reporter's lifetime, scale and noise. The others keep their
# published estimates, so the errors below hold only if those are right.
#
# The exception is the lifetime of the reporter's mRNA. Its estimate is a fraction of a second,
# which makes the equations stiff. One minute fits as well.

# %%
ring = ["n_Hill", "tau_mRNA", "tau_prot", "tps_active"]
problem = published.estimating([*ring, "tau_prot_GFP", "scale", "sigma"], {"tau_mRNA_GFP": 1})
fit = ji.fit(problem, starts=4)
print(fit)
fit.plot()

# %% [markdown]
# ## Its regime
#
# Four peaks do not show whether an oscillation lasts. Models drawn from the fit's uncertainty are
# followed for three weeks. Most of them settle on a cycle, but some come to rest.

# %%
spectrum = ji.inferred_spectrum(fit, draws=32, k=2, time=30_000)
print(spectrum)

# %% [markdown]
# ## The smallest change that stops it
#
# `nearest` finds the best fit that comes to rest, and counts the change in standard errors. It is
# less than one, so this record cannot tell a clock from a ring that slowly dies down.

# %%
resting = ji.nearest(fit, ji.targets.Regime("fixed point"))
print(resting)

# %% [markdown]
# The two agree while the bacterium was watched. It would take days to tell them apart.

# %%
_, axes = plt.subplots(figsize=(10, 3), layout="constrained")
for label, system in {"best fit": fit.system, "at rest in the end": resting.system}.items():
    run = ji.simulate(system, time=10_000, dt=5)
    glow = fit.params["scale"] * run.x[:, system.names.index("GFP")]
    axes.plot(run.t, glow, linewidth=0.8, label=label)
axes.plot(problem.table["time"], problem.table["measurement"], "k.", label="measured")
axes.set(xlabel="time (min)", ylabel="fluorescence", ylim=(0, 1.25))
axes.legend(loc="upper right", ncols=3)
