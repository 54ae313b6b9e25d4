"""From recordings to equations, in closed form.

How `infer` estimates, in the order in which the data pass:

1. `verb` reads the arguments. A basis from `bases/` gives the terms of the drift.
2. `stream` cuts the data into pieces, so that memory does not grow with their length.
3. `pieces.added` cleans one piece, has it fitted and checked, and adds its sums to those before.
4. `allowances/` chooses a scheme: it refits with a finer quadrature, a longer lag or a baseline
   until the residuals no longer call for more. What they still show becomes the status.
5. `estimator/` makes each of those fits. `estimator/core.py` has the idea in a page.
6. `refusals` raises where the sums cannot give an answer. Otherwise `priors` turns them into a
   Gaussian, which `posterior` presents and `report` puts into words.

`term_selection` serves `Posterior.select`, `replicas` and `diagnostics/` serve
`Posterior.diagnostics`, and `certificate` serves `Posterior.status`. `choice` is what `modelling/`
leaves in a posterior, and `windows` is `infer_windows`. `removed` is what a forecast puts back.
The folders import none of these modules.
"""

from jaxinfer.inference import bases
from jaxinfer.inference.diagnostics.result import Diagnostics
from jaxinfer.inference.estimator.differentiable import Estimate
from jaxinfer.inference.posterior import Posterior
from jaxinfer.inference.priors import Prior
from jaxinfer.inference.verb import infer
from jaxinfer.inference.windows import Windows, infer_windows

__all__ = [
    "Diagnostics",
    "Estimate",
    "Posterior",
    "Prior",
    "Windows",
    "bases",
    "infer",
    "infer_windows",
]
