# %% [markdown]
# # Ice ages and fish schools
#
# A model with noise earns trust by doing what its record does. We fit a flexible equation of one
# variable to two real records, simulate it, and compare two things that the fit did not aim at:
# where the variable spends its time, and how long it dwells in each of two states.
#
# A dwell begins when the variable passes one threshold, and ends when it passes the other. The
# record and the simulations are sampled alike, and go through the same rule.

# %%
import os
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import jaxinfer as ji


def dwells(x, dt, low, high):
    """The lengths of the completed stays in the low state, and of those in the high one."""
    at = np.flatnonzero((x < low) | (x > high))
    switches = at[1:][np.diff(x[at] > high)]
    lengths, is_high = np.diff(switches) * dt, x[switches[:-1]] > high
    return lengths[~is_high], lengths[is_high]


def fitted(series, method):
    drift, diffusion = ji.bases.confining(series), ji.bases.positive(series)
    return ji.infer(series, drift, diffusion=diffusion, method=method)


def beside(series, model, low, high):
    """Draw the record beside its model, and return a table of what both do."""
    x, dt = series.to_numpy(), np.median(np.diff(series.index))
    starts = {"x0": np.full((40, 1), high)}
    copies = ji.simulate(model.system, len(x) * dt, dt, over=starts, key=1).x
    _, (record, copy, shares, waits) = plt.subplots(1, 4, figsize=(15, 3), layout="constrained")
    shown = slice(3300)
    record.plot(series.iloc[shown], "k", linewidth=0.4)
    copy.plot(series.index[shown], copies[0, : len(x), 0][shown], "C0", linewidth=0.4)
    record.set(title="the record", xlabel=series.index.name, ylabel=series.name)
    copy.set(title="a simulation", xlabel=series.index.name, ylim=record.get_ylim())

    found = ji.density(model, bins=30)
    found.plot(shares)
    counted = shares.hist(series.dropna(), found.edges, density=True, histtype="step", color="k")[0]
    shares.set(title="density", ylim=(0, 1.1 * max(counted.max(), found.density.max())))
    print(
        f"The densities overlap by {np.minimum(counted, found.density) @ np.diff(found.edges):.0%}"
    )

    rows, simulated = {}, [dwells(one[:, 0], dt, low, high) for one in copies]
    for i, (state, style) in enumerate([("low", "-"), ("high", "--")]):
        seen, made = dwells(x, dt, low, high)[i], np.concatenate([one[i] for one in simulated])
        for lengths, color, source in [(seen, "k", "record"), (made, "C0", "model")]:
            waits.ecdf(lengths, complementary=True, c=color, ls=style, label=f"{source}, {state}")
        rows[f"{state} state"] = {
            "stays": seen.size,
            "mean": seen.mean(),
            "its error": seen.std() / seen.size**0.5,
            "model's mean": made.mean(),
            "std / mean": seen.std() / seen.mean(),
            "model's std / mean": made.std() / made.mean(),
        }
    waits.set(title="share of dwells that last longer", xscale="log", xlabel="time")
    waits.legend(frameon=False)
    return pd.DataFrame(rows).T.round(2)


# %% [markdown]
# ## A control
#
# First comes a record that such an equation did make: a particle in a double well. The densities
# agree, and so do the mean dwells, within the record's errors.

# %%
well = ji.Flow(lambda t, x, p: x - x**3, [-1.0], noise=[[0.7]], names=["x"])
control = ji.simulate(well, 2000, 0.05).to_pandas()["x"]
control_table = beside(control, fitted(control, "clean"), -0.8, 0.8)
print(control_table.to_string())

# %% [markdown]
# ## Greenland's abrupt changes of climate
#
# The remaining cells run if `JAXINFER_DATA` names a folder with the records. `NGRIP_10yr.csv` has
# ten-year means of calcium in the NGRIP ice core (Erhardt et al. 2019, with the ages of Svensson
# et al. 2008), from github.com/terhardt/DO-progression. Calcium comes from dust, so minus its
# logarithm is high in mild periods. We take the years from 60,000 to 27,000 before the present.
# Ages run backwards, and `read` turns them into times that run forwards.
#
# By default `infer` puts much of this record's roughness down to measurement noise, which leaves
# the drift very uncertain. We want simulations of the record as it is, so we call it clean. The
# last third of it, held out, shows what that choice costs.

# %%
folder = Path(os.environ.get("JAXINFER_DATA", "."))
if (path := folder / "ngrip" / "NGRIP_10yr.csv").exists():
    core = ji.io.read(path, ["Ca"])
    times = pd.Index(core.t / 1000, name="time (kyr)")
    ice = pd.Series(-np.log(core["Ca"].signal), times, name="-ln Ca").loc[:-27]
    early, late = ice.loc[:-38], ice.loc[-38:]
    linear = ji.infer(early, ji.bases.polynomial(1), method="clean")
    models = {"linear": linear, "clean": fitted(early, "clean"), "auto": fitted(early, "auto")}
    print(ji.compare(models, late))

    climate = fitted(ice, "clean")
    print(ji.potential(climate))
    ice_table = beside(ice, climate, -5.2, -4.2)
    print(ice_table.to_string())
    warming = ji.first_passage(climate, lambda x: x[0] + 4.2, x0=-5.2)
    print("mean wait for a warming:", warming.interval().round(2), "kyr")

# %% [markdown]
# The model has the record's two states and about its density. Its mean dwells of 0.8 kyr are
# the record's too, as far as fewer than 20 stays in each state can tell.
#
# **Where it misses.** The real mild periods begin abruptly and then cool slowly. No equation of one
# variable with white noise can make such a sawtooth, since it looks the same with time reversed.
# The record also grows colder towards its end, and the model does not. Its residuals are
# correlated, as its status says, and the model with measurement noise predicts the next sample
# better. Take the barrier and the waiting time as descriptions of the record, not as a mechanism.
#
# ## A school of fish
#
# `ectropus.csv` has the mean direction of 15 fish, every 0.12 s (Jhawar et al. 2020), from
# github.com/tee-lab/PyDaddy. The length of that vector is the polarisation: 1 if all swim the same
# way, and near 0 if they do not agree.

# %%
if (path := folder / "fish" / "ectropus.csv").exists():
    school = ji.io.read(path, dt=0.12)
    fish = pd.Series(
        np.hypot(*school.x.T), pd.Index(school.t, name="time (s)"), name="polarisation"
    )
    early, late = fish.loc[:2000], fish.loc[2000:]
    linear = ji.infer(early, ji.bases.polynomial(1), method="clean")
    models = {"linear": linear, "clean": fitted(early, "clean"), "auto": fitted(early, "auto")}
    print(ji.compare(models, late))

    order = fitted(fish, "clean")
    print(order.diagnostics())
    fish_table = beside(fish, order, 0.5, 0.85)
    print(fish_table.to_string())

# %% [markdown]
# The flexible model predicts held-out data far better than a linear one. It has the long tail of
# the density.
#
# **Where it misses.** The real school spends long spells almost perfectly aligned. That gives a
# sharp peak just below 1, which the model makes much lower, and ordered spells of 18 s, which the
# model ends after 8 s. The model also passes 1, which no school can, since its wall is soft. Five
# of its six checks fail: the real steps have heavy tails and a memory, and white noise has neither.
#
# ## Leaving the choice to `infer`
#
# Both misses come from a lack of memory. Without a basis, `infer` chooses the model by its
# forecasts, and may give it a memory. The status is "ok" only if its simulations stay near the
# record and its forecasts cover held-out data.

# %%
chosen, mean_dwells = {}, {}
for name in [name for name in ("ice", "fish") if name in globals()]:
    series, (low, high) = globals()[name], {"ice": (-5.2, -4.2), "fish": (0.5, 0.85)}[name]
    chosen[name] = model = ji.infer(series)
    print(f"{name}: {model.status}. {model.reason}.")
    dt = np.median(np.diff(series.index))
    copies = ji.forecast(model, len(series) * dt, dt, paths=20).paths[..., 0]
    seen = [lengths.mean() for lengths in dwells(series.to_numpy(), dt, low, high)]
    made = [
        np.concatenate(own).mean()
        for own in zip(*(dwells(x, dt, low, high) for x in copies), strict=True)
    ]
    mean_dwells[name] = seen, made
    print(
        "mean dwells, low and high:",
        np.round(seen, 1),
        "recorded and",
        np.round(made, 1),
        "simulated",
    )

# %% [markdown]
# Both models pass their checks, and both have the record's mean dwells to within a third. The ice
# core gets a flexible drift over several earlier samples. The school gets a running mean, and a
# noise that stays small after small steps, which keeps an aligned school aligned. Neither is a
# mechanism, and the school's model can still pass 1.
