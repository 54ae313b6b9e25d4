"""`infer` as users call it. Without a basis, it chooses a model in these steps:

1. `evidence` reads the recording, and puts its latest part on an even clock.
2. `ladder` starts from the simplest map, and lets each of the `rungs` offer changes to it. A map is
   described by a `Recipe`, and `trials` scores its forecasts of stretches that it has not seen.
3. `equations` tries sparse flows and maps. One of them is taken if it passes every check of its
   residuals and forecasts as well as the best map.
4. The winner is fitted by the estimator in `inference/`, and must earn the status "ok" there.
"""

from jaxinfer.modelling.recipes import Recipe
from jaxinfer.modelling.rungs import LADDER
from jaxinfer.modelling.verb import infer

__all__ = ["LADDER", "Recipe", "infer"]
