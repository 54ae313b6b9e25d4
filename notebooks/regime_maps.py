# %% [markdown]
# # Regime maps, on a GPU or a cluster
#
# `ji.sweep` finds the regime at each point of a grid. The call is the same on every machine: it
# uses all cores, or every GPU that JAX sees once jaxinfer is installed with the extra `cuda12` or
# `cuda13`. This grid is small enough for a laptop. On a GPU, raise `size`.

# %%
import jax
import numpy as np

import jaxinfer as ji

print(jax.devices())
size = 32
lorenz = ji.systems.lorenz()
grid = {"rho": np.linspace(2, 200, size), "sigma": np.linspace(1, 30, size)}
found = ji.sweep(lorenz, grid, store="lorenz.zarr")
ji.plot.regimes(found)

# %% [markdown]
# With `store`, each finished chunk goes to disk. Run the cell again, or after an interrupt, and it
# goes on from there. A store belongs to one sweep, so give a new grid a new name.
#
# The result is an xarray dataset, with the whole spectrum at each point.

# %%
print(ji.sweeps.shares(found).to_dataframe())
found["exponents"].isel(exponent=0).plot(x="rho", robust=True, size=4)

# %% [markdown]
# ## Spend the effort on the boundaries
#
# `refine` halves the spacing, and computes only the points beside a change of regime.

# %%
finer = ji.sweeps.refine(lorenz, found)
print(f"{float(finer['computed'].mean()):.0%} of the finer grid was computed")
ji.plot.regimes(finer)

# %% [markdown]
# ## Many machines
#
# With a Dask client, chunks run on its workers. Here they are threads of this process. On a
# cluster, connect to its scheduler instead, as the manual's page on sweeps shows for SLURM and for
# one worker to a GPU. Sobol points cover more than two parameters better than a grid.

# %%
from distributed import Client

points = ji.Sobol({"rho": (1, 200), "sigma": (1, 30)}, 512)
local = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
with Client(processes=False, **local) as client:
    scattered = ji.sweep(lorenz, points, client=client)
ji.plot.regimes(scattered)
