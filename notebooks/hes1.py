# %% [markdown]
# # Hes1: from a behaviour to data
#
# The protein Hes1 represses its own gene, and its mRNA rises and falls about every two hours. Nine
# measurements (Silk et al. 2011) say little about four parameters, and the closest fit to them need
# not oscillate at all. So first find parameters with the right behaviour, then fit among those.

# %%
import numpy as np

import jaxinfer as ji

times = np.arange(0, 241, 30)  # minutes
mrna = [2, 1.20, 5.90, 4.58, 2.64, 5.38, 6.42, 5.60, 4.48]

hes1 = ji.systems.hes1()
print(ji.lyapunov_spectrum(hes1))
ji.plot.series(ji.simulate(hes1, time=1000, dt=2))

# %% [markdown]
# The catalogue's values give an oscillation that dies away: the regime is a fixed point.
#
# ## Parameters that oscillate
#
# Rates that span decades are searched on a log scale. `solutions` asks for several distinct ones.

# %%
bounds = {"P0": (0.5, 10), "nu": (0.005, 0.5), "k1": (0.001, 0.5), "h": (2, 15)}
cycle = ji.targets.Regime("periodic")
designs = ji.design(hes1, cycle, bounds, log=["P0", "nu", "k1"], solutions=5)
for one in designs.solutions:
    values = ", ".join(f"{name} = {value:.3g}" for name, value in one.params.items())
    print(f"{values}: a period of {one.spectrum.period:.0f} minutes")

# %% [markdown]
# Every solution has a Hill coefficient `h` above 8, which this loop of three steps needs.
#
# ## A posterior among them
#
# The designs become the prior of approximate Bayesian computation, and `regime` rejects any sample
# that does not oscillate. Use more particles for a result to publish.

# %%
samples = ji.abc(hes1, mrna, times, prior=designs, observe="M", regime="periodic", particles=100)
print(samples)
samples.plot()

# %% [markdown]
# The band is a Gaussian process through the data alone: nine points do not show it a rhythm. The
# trajectories have one because the prior asked for it, and the data then narrow the parameters.
