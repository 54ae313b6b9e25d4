# %% [markdown]
# # Designing attractors
#
# A Lyapunov spectrum says what kind of attractor a system has. `ji.design` turns that round: state
# the spectrum, and a Kalman filter steers the parameters to it (Silk et al. 2011).

# %%
import numpy as np

import jaxinfer as ji

lorenz = ji.systems.lorenz()
rho = np.linspace(1, 200, 100)
spectra = ji.lyapunov_spectrum(lorenz, time=200, over={"rho": rho})
spectra.plot(against=rho).set_xlabel("rho")

# %% [markdown]
# Where λ1 is negative the orbit comes to rest, where it is zero it cycles, and where it is positive
# it is chaotic. The narrow dips are periodic windows, which defeat a search that follows slopes.
#
# ## A whole spectrum
#
# Ask for the exponents of the classic attractor, with all three parameters unknown.

# %%
bounds = {"sigma": (0, 30), "rho": (0, 30), "beta": (0, 30)}
found = ji.design(lorenz, ji.targets.Exponents([0.906, 0, -14.57]), bounds)
print(found)
found.plot()

# %% [markdown]
# The answer need not be (10, 28, 8/3). One exponent is always zero, so the target fixes two
# numbers, and a whole curve of parameters meets it. The weakest direction below is that curve.

# %%
print(found.sensitivity())

# %% [markdown]
# ## A regime
#
# Often only the kind of behaviour matters. The search then stops at the first point that it
# confirms, and `robustness` shows whether that bears small errors in its parameters.

# %%
cycle = ji.design(lorenz, ji.targets.Regime("periodic"), {"rho": (25, 200)})
print(cycle.params, cycle.robustness(spread=0.01, samples=50))
ji.plot.attractor(cycle.system, time=60)

# %% [markdown]
# ## A target out of reach
#
# Below ρ = 1 everything comes to rest. The result says so, and holds the closest that was found:
# always look at `reached`.

# %%
missed = ji.design(lorenz, ji.targets.Regime("chaotic"), {"rho": (0, 0.9)}, attempts=1)
print(missed)
