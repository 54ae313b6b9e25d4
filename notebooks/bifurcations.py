# %% [markdown]
# # When does a neuron fire?
#
# The Morris-Lecar neuron has a voltage `v` and a share `w` of open potassium channels. It rests
# under a small current and fires under a larger one. Where is the threshold, and is there only one?

# %%
import jax.numpy as jnp
import numpy as np

import jaxinfer as ji


def membrane(t, x, p):
    v, w = x
    calcium = 2.2 * (1 + jnp.tanh((v + 1.2) / 18)) * (v - 120)
    current = p["I"] - 2 * (v + 60) - p["gK"] * w * (v + 84) - calcium
    opening = 0.04 * jnp.cosh((v - 2) / 60) * ((1 + jnp.tanh((v - 2) / 30)) / 2 - w)
    return jnp.array([current / 20, opening])


neuron = ji.Flow(membrane, [-60, 0], {"I": 100, "gK": 8}, names="vw")
print(ji.equilibria(neuron, {"v": (-100, 100), "w": (0, 1)}))

# %% [markdown]
# At this current the only equilibrium repels.
#
# ## The diagram
#
# A range is all that it needs. `free` asks how each point moves with another parameter.

# %%
found = ji.bifurcations(neuron, {"I": (0, 300)}, free="gK")
print(found)
found.plot()
fold, hopf = found.points[:2]
print(f"A unit of gK raises the threshold by {hopf.slopes['gK']:.2f}.")

# %% [markdown]
# Rest is lost at a subcritical Hopf point, but firing goes on down to a fold of cycles at a lower
# current. Between the two the neuron can do either, and the dashed cycle divides them.
#
# ## Hysteresis
#
# An experiment that turns the current up and then down sees both thresholds.

# %%
both = ji.sweep(neuron, {"I": np.linspace(85, 97, 13)}, carry="I")
print(both["regime"].to_pandas().T)

# %% [markdown]
# ## Kicks
#
# A pulse of voltage delays the next spike early in the cycle, and brings it forward later on.

# %%
response = ji.phase_response(neuron)
response.plot()
print(f"A unit of current changes the period by {response.period_slopes['I']:.2f} ms.")

# %% [markdown]
# ## Two parameters
#
# With a second range the points become curves. A `sweep` above 0 puts a regime map behind them.

# %%
plane = ji.bifurcations(neuron, {"I": (60, 120), "gK": (7, 9)}, sweep=0)
plane.plot()
