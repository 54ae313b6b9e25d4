# %% [markdown]
# # Quick start
#
# jaxinfer has one kind of object, a dynamical system, and a few verbs on it. This notebook goes
# from a recording in a file to its equations, and on to parameters that change its behaviour.

# %%
import jax.numpy as jnp

import jaxinfer as ji

# %% [markdown]
# ## A system
#
# Write the rule for one state. `noise` is the matrix σ in dx = f dt + σ dW; here it shakes the
# velocity only. The first call of each verb compiles for a few seconds.


# %%
def van_der_pol(t, x, p):
    return jnp.array([x[1], p["mu"] * (1 - x[0] ** 2) * x[1] - x[0]])


truth = ji.Flow(van_der_pol, x0=[2, 0], params={"mu": 1.0}, noise=[[0], [1]], names=["x", "y"])
run = ji.simulate(truth, time=1000, dt=0.02)
run.plot()
run.to_pandas().to_csv("recording.csv")

# %% [markdown]
# ## From a recording to equations
#
# Put your own file here: `read` also takes Excel, NumPy, MATLAB, WFDB and EDF files. The drift is
# sought among all monomials up to degree 3. Most coefficients come out as zero within their errors.

# %%
recording = ji.io.read("recording.csv")
print(recording)
posterior = ji.infer(recording, ji.bases.polynomial(3))
posterior.plot()

# %% [markdown]
# `select` keeps the terms that the data call for. Compare them with the rule above.

# %%
model = posterior.select()
print(model)

# %% [markdown]
# Error bars hold only if the model does. The diagnostics test its residuals, and set its
# simulations beside the recording.

# %%
checks = model.diagnostics()
print(checks)
checks.plot()

# %% [markdown]
# ## The model is a system again
#
# So the other verbs take it. Without its noise it has a limit cycle: one exponent is zero, and the
# other is the rate at which the cycle attracts. The true ones are 0 and −1.06.

# %%
print(ji.lyapunov_spectrum(model.system.without_noise()))

# %% [markdown]
# ## From a behaviour to parameters
#
# Which μ gives a period of 10? The answer is confirmed by a run that took no part in the search.

# %%
slower = ji.design(ji.systems.van_der_pol(), ji.targets.Period(10), bounds={"mu": (0.1, 8)})
print(slower)

# %% [markdown]
# ## Keep the result
#
# A saved posterior takes more data later, and its equations go into a paper as they are.

# %%
model.save("model.npz")
more = ji.simulate(truth, time=1000, dt=0.02, key=1)
print(ji.load("model.npz").update(more).to_latex())
