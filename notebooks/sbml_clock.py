# %% [markdown]
# # From an SBML file to a regime map and a design
#
# Goldbeter's (1995) circadian clock has five species. The mRNA `M` makes a protein, which is
# phosphorylated twice and then enters the nucleus, where it represses its own gene. This first cell
# writes the model to an SBML file. With a file of your own, as from BioModels, leave it out.

# %%
import libsbml

constants = {"vs": 0.76, "vm": 0.65, "vd": 0.95}
reactions = [
    ("", "M", "vs / (1 + N^4)"),
    ("M", "", "vm * M / (0.5 + M)"),
    ("", "P0", "0.38 * M"),
    ("P0", "P1", "3.2 * P0 / (2 + P0) - 1.58 * P1 / (2 + P1)"),
    ("P1", "P2", "5 * P1 / (2 + P1) - 2.5 * P2 / (2 + P2)"),
    ("P2", "", "vd * P2 / (0.2 + P2)"),
    ("P2", "N", "1.9 * P2 - 1.3 * N"),
]
document = libsbml.SBMLDocument(2, 4)
model = document.createModel()
model.createCompartment().setId("cell")
for name in ("M", "P0", "P1", "P2", "N"):
    species = model.createSpecies()
    species.setId(name), species.setCompartment("cell"), species.setInitialConcentration(0.5)
for name, value in constants.items():
    parameter = model.createParameter()
    parameter.setId(name), parameter.setValue(value)
for number, (source, product, rate) in enumerate(reactions):
    reaction = model.createReaction()
    reaction.setId(f"r{number}"), reaction.createKineticLaw().setFormula(rate)
    if source:
        reaction.createReactant().setSpecies(source)
    if product:
        reaction.createProduct().setSpecies(product)
libsbml.writeSBMLToFile(document, "clock.xml")

# %% [markdown]
# ## The model as a flow
#
# The variables and the parameters have the file's ids.

# %%
import numpy as np

import jaxinfer as ji

clock = ji.io.read_model("clock.xml")
print(clock.names, list(clock.params))
print(ji.lyapunov_spectrum(clock))
ji.plot.series(ji.simulate(clock, time=96, dt=0.2))

# %% [markdown]
# ## Where does it tick?
#
# The map varies how fast the mRNA and the protein are degraded. Where the mRNA is degraded too
# fast, the clock comes to rest.

# %%
axes = {"vm": np.linspace(0.3, 1, 16), "vd": np.linspace(0.5, 2, 12)}
regimes = ji.sweep(clock, axes, k=1)
ji.plot.regimes(regimes)

# %% [markdown]
# ## A day of 26 hours
#
# A design finds rates with that period, and confirms them with a run of its own.

# %%
slower = ji.design(clock, ji.targets.Period(26), {"vm": (0.4, 1), "vd": (0.5, 2)})
print(slower)
