# %% [markdown]
# # Gradients through chaos
#
# A chaotic orbit's derivative grows without bound, yet its averages may change smoothly. jaxinfer
# differentiates the averages.

# %%
import equinox as eqx
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxinfer as ji


def largest(rho):
    return ji.lyapunov_spectrum(ji.systems.lorenz(rho=rho)).exponents[0]


value, slope = jax.value_and_grad(largest)(28.0)
print(f"λ1 = {value:.3f}, and dλ1/dρ = {slope:.4f}")

# %% [markdown]
# That slope is the tangent of the curve that many separate runs trace.

# %%
rho = np.linspace(25, 31, 25)
spectra = ji.lyapunov_spectrum(ji.systems.lorenz(), over={"rho": rho})
axes = plt.subplots()[1]
axes.errorbar(rho, spectra.exponents[:, 0], 2 * spectra.stderr[:, 0], fmt="o", label="runs")
axes.plot(rho, value + slope * (rho - 28), label="jax.grad at ρ = 28")
axes.set(xlabel="ρ", ylabel="λ1")
axes.legend()

# %% [markdown]
# `ji.jacobian` adds error bars. The exponents' sum is −(σ + 1 + β), so each row below must add up
# to −1 or to 0.

# %%
slopes = ji.jacobian(ji.systems.lorenz())
print(slopes)

# %% [markdown]
# ## Adam makes a network oscillate
#
# This field has 202 weights, and its orbit comes to rest. At a fixed point or on a cycle, one
# backward pass gives exact derivatives for all of them.


# %%
class Network(eqx.Module):
    layers: eqx.nn.MLP

    def __call__(self, t, x, p):
        return self.layers(x) - x


network = ji.Flow(Network(eqx.nn.MLP(2, 2, 40, 1, jnp.tanh, key=jax.random.key(0))), [1, 0])
found = ji.design(network, ji.targets.Period(5), method=optax.adam(0.01))
print(found.reached, found.spectrum, sep="\n")

# %%
axes = plt.subplots()[1]
for label, system in [("before", network), ("after", found.system)]:
    run = ji.simulate(system, time=40, dt=0.05)
    axes.plot(run.t, run.x[:, 0], label=label)
axes.set(xlabel="time", ylabel="x1")
axes.legend()
