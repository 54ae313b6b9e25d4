# %% [markdown]
# # Five coupled oscillators
#
# Five noisy van der Pol oscillators act on each other. From their motion we recover 100 drift
# coefficients and the 5 × 5 diffusion matrix, as in the paper of Smelyanskiy and others.

# %%
import matplotlib.pyplot as plt
import numpy as np

import jaxinfer as ji

system, dt = ji.systems.five_oscillators(), 0.02
states = ji.simulate(system, time=2000, dt=dt).x[1:]
x, y = states[:, :5], states[:, 5:]

# %% [markdown]
# ## A basis of your own
#
# With `order=2` the equations are the accelerations, and the basis receives positions and then
# velocities. A dict names the terms.


# %%
def basis(state):
    x, y = state[:5], state[5:]
    terms = {}
    for k in range(5):
        after = (k + 1) % 5
        terms[f"x{k + 1}"] = x[k]
        terms[f"y{k + 1}"] = y[k]
        terms[f"x{k + 1}*x{after + 1}"] = x[k] * x[after]
        terms[f"x{k + 1}^2*y{k + 1}"] = x[k] ** 2 * y[k]
    return terms


posterior = ji.infer(x, basis, dt, order=2, velocities=y, names=system.names)
print(posterior.select().equations[0])

# %% [markdown]
# The coefficient of x_j in oscillator k's equation is the coupling η_kj, less ω_k on the diagonal.
# If the error bars are honest, the errors are about one standard error in size.

# %%
rows = [posterior.terms.index(f"x{j}") for j in range(1, 6)]
true = system.params["eta"].T - np.diag(system.params["omega"])
z = (posterior.coefficients[rows] - true) / posterior.stderr[rows]
print(f"rms error: {np.sqrt(np.mean(z**2)):.2f} standard errors")

# %% [markdown]
# ## Data that arrive in blocks
#
# `update` adds a block without going back to the earlier ones. The paper's estimator takes the
# basis at the middle of each step, where it is correlated with that step's noise, and compensates
# for that. Without the compensation, more data only make it surer of a wrong damping.

# %%
_, axes = plt.subplots()
size = 20_000
for method in ["auto", "uncompensated"]:
    path = [ji.infer(x[:size], basis, dt, order=2, velocities=y[:size], method=method)]
    for start in range(size, len(x), size):
        path.append(path[-1].update(x[start : start + size], velocities=y[start : start + size]))
    at = path[0].terms.index("y1"), 0
    samples, value, error = zip(
        *((p.samples, p.coefficients[at], 2 * p.stderr[at]) for p in path), strict=True
    )
    axes.errorbar(samples, value, error, marker="o", capsize=3, label=method)
axes.axhline(system.params["epsilon"][0], color="black", label="true")
axes.set(xlabel="samples", ylabel="ε1")
axes.legend()

# %% [markdown]
# ## Positions alone
#
# Velocities are seldom recorded. Differences of positions would give two thirds of the true
# diffusion; `order=2` allows for that.

# %%
alone = ji.infer(x, basis, dt, order=2)
print("true    ", np.diag(system.noise @ system.noise.T)[5:].round(2))
print("inferred", np.diag(alone.diffusion).round(2))
