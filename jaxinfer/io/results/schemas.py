"""What a saved result may hold: the stored name of each kind, and the stored names of its fields.

Those names are the file format, and never change. Where a class lives, and what it and its
attributes are called, is free: after such a change, only its line in `SCHEMAS` changes.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from jaxinfer.dynamics.precision import working_precision
from jaxinfer.numerics.intervals import Z95
from jaxinfer.status import Status

Fields = dict[str, Any]


def _instance(cls: Any, attributes: Fields) -> Any:
    """Constructors are passed by: they check users' arguments, and may call absent functions."""
    if issubclass(cls, tuple):
        return cls(**attributes)
    value = object.__new__(cls)
    vars(value).update(attributes)
    return value


class Schema(NamedTuple):
    """How one class is stored.

    Attributes:
        home: "module:class". A module that starts with a dot is one of jaxinfer's.
        fields: The stored names, as "stored=attribute" where the two differ. A file may lack one
            that ends in "?", and the class's default then holds.
        derived: The attributes that are not stored, because `make` restores them.
        make: From the class and the attributes that were stored, to an instance.
        take: From an instance to those attributes, where they cannot simply be read.
        retired: Stored names of working values that older files hold, and nothing reads now.
    """

    home: str
    fields: str
    derived: str = ""
    make: Callable[[Any, Fields], Any] = _instance
    take: Callable[[Any], Fields] | None = None
    retired: str = ""

    @property
    def place(self) -> tuple[str, str]:
        """The full name of the module, and that of the class."""
        module, name = self.home.split(":")
        return "jaxinfer" * module.startswith(".") + module, name

    @property
    def cls(self) -> Any:
        return getattr(import_module(self.place[0]), self.place[1])

    @property
    def attributes(self) -> dict[str, str]:
        """The attribute that each stored name stands for."""
        pairs = (field.removesuffix("?").split("=") for field in self.fields.split())
        return {pair[0]: pair[-1] for pair in pairs}

    @property
    def required(self) -> set[str]:
        return {field.split("=")[0] for field in self.fields.split() if not field.endswith("?")}


def _constructed(cls: Any, attributes: Fields) -> Any:
    return cls(**attributes)


def _judge_arguments(judge: Any) -> Fields:
    box, ensemble = judge.box, judge._ensemble
    low, high = box.named(box.low), box.named(box.high)
    return {
        "system": judge.system,
        "target": judge.targets,
        "bounds": {name: (low[name], high[name]) for name in low},
        "log": [name for name, on in box.named(box._log).items() if np.any(on)],
        "key": None,
        "solver": ensemble.solver,
        "dtype": ensemble.dtype,
    }


def _posterior(cls: Any, attributes: Fields) -> Any:
    """It notes what the user's functions compute, if they were given, for `update` to check."""
    total, variables = attributes["_total"], len(attributes["_problem"].names)
    try:
        with working_precision(total.kernels.dtype):
            attributes["_total"] = total.frozen(variables)
    except (ValueError, TypeError):  # Without them it cannot be simulated, and so not be checked.
        attributes.setdefault("status", Status.named("unchecked"))
    return _instance(cls, attributes)


def _fit(cls: Any, attributes: Fields) -> Any:
    """A fit from version 0.2 has no intervals but those of its errors."""
    errors, stderr = attributes.pop("states_stderr"), attributes["stderr"]
    ends = {
        name: (value - Z95 * stderr[name], value + Z95 * stderr[name])
        for name, value in attributes["params"].items()
    }
    attributes.setdefault("intervals", ends)
    return cls(**attributes, _state_errors=lambda: errors)


def _spectrum(cls: Any, attributes: Fields) -> Any:
    """A file of version 0.2 does not say what precision was asked for, so the default stands in."""
    if "precise" not in attributes:
        from jaxinfer.lyapunov.result import precise  # slow to import

        attributes["precise"] = precise(attributes["exponents"], attributes["stderr"])
    for name in ("rotation", "rotation_stderr"):  # Older files did not count turns.
        attributes.setdefault(name, np.full_like(attributes["state"], np.nan))
    return _instance(cls, attributes)


def _vector(cls: Any, attributes: Fields) -> Any:
    """Its size and labels follow from its shapes."""
    return _instance(cls, {"shapes": attributes["shapes"]})


def _codes(cls: Any, attributes: Fields) -> Any:
    """Codes keep their names, whatever numbers those have now."""
    old, names = attributes.pop("codes"), attributes.pop("names")
    now = np.array([cls.code(name) for name in names], old.dtype)[old]
    return cls(np.asarray(now) if isinstance(old, np.ndarray) else now, **attributes)


def _labelled(home: str, fields: str) -> Schema:
    return Schema(home, fields, "", lambda cls, d: cls.from_dict(d), lambda a: a.to_dict("array"))


def _target(home: str, fields: str, **options: Any) -> Schema:
    return Schema(f".tuning.targets.{home}", f"{fields} precision? weight? flat?", **options)


def _of_variable(home: str) -> Schema:
    def make(cls: Any, attributes: Fields) -> Any:
        target = _instance(cls, attributes)
        target.function = target._of
        return target

    return _target(home, "low high _margin variable", derived="function", make=make)


_SYSTEM = "field x0 params noise names angles? events? layout? parameter_layout? delays? history?"
_SYSTEM += " initial? recorded? jumps?"

SCHEMAS = {
    "Dataset": _labelled("xarray.core.dataset:Dataset", "coords attrs dims data_vars"),
    "DataArray": _labelled("xarray.core.dataarray:DataArray", "dims attrs data coords name"),
    # Systems and their runs
    "Flow": Schema(".dynamics.system:Flow", _SYSTEM),
    "Delays": Schema(".dynamics.delays:Delays", "lengths lines elements exponents"),
    "Input": Schema(".dynamics.inputs:Input", "name kind"),
    "Map": Schema(".dynamics.system:Map", _SYSTEM),
    "Event": Schema(".dynamics.functions:Event", "when then assigns?"),
    "Function": Schema(".dynamics.functions:Static", "function"),
    "Trajectory": Schema(".dynamics.trajectory:Trajectory", "t x names events? over?"),
    "Ensemble": Schema(
        ".integrate.ensemble:Ensemble",
        "system dtype tolerance solver",
        "engine patience most_steps",
    ),
    "FiniteTimeExponents": Schema(
        ".lyapunov.finite_time:FiniteTimeExponents", "exponents state frame clock"
    ),
    "LocalExponents": Schema(".lyapunov.local:LocalExponents", "t x growth vectors"),
    "Transverse": Schema(
        ".lyapunov.transverse:Transverse", "strengths exponent stderr spectrum status"
    ),
    "Regime": Schema(".codes:Regime", "codes names", make=_codes),
    "Status": Schema(".status:Status", "codes names detail?", make=_codes),
    "Average": Schema(".lyapunov.averages:Average", "value stderr spread status time spectrum"),
    "Jacobian": Schema(
        ".lyapunov.derivatives.jacobian:Jacobian", "value slopes stderr radius exact status"
    ),
    "Spectrum": Schema(
        ".lyapunov.result:Spectrum",
        "exponents stderr dimension dimension_stderr regime period status time time_scale state "
        "clock engine precise? rotation? rotation_stderr?",
        make=_spectrum,
    ),
    # Equilibria, cycles and bifurcations
    "Equilibria": Schema(
        ".continuation.roots:Equilibria",
        "states error eigenvalues stable unstable names status discrete",
    ),
    "Bifurcations": Schema(
        ".continuation.result:Bifurcations", "points branches ranges names sweep status notes"
    ),
    "Point": Schema(
        ".continuation.result:Point",
        "kind params error state period eigenvalues criticality slopes low high",
    ),
    "Branch": Schema(
        ".continuation.result:Branch", "kind params state period low high stable ends"
    ),
    "PhaseResponse": Schema(
        ".continuation.phase:PhaseResponse",
        "phase response error states period amplitude period_slopes amplitude_slopes names",
    ),
    # Recordings and filters
    "Recording": Schema(".data.recording:Recording", "channels time_unit run? left_out?"),
    "Channel": Schema(".data.recording:Channel", "signal rate name unit times rows epoch?"),
    "Stretch": Schema(".data.timeseries:Stretch", "t x"),
    "Extended": Schema(".filters.extended:Extended", ""),
    "Unscented": Schema(".filters.unscented:Unscented", "alpha beta kappa"),
    # Bases
    "Polynomial": Schema(".inference.bases.polynomials:Polynomial", "degree constant of"),
    "Fourier": Schema(".inference.bases.waves:Fourier", "order constant of"),
    "Radial": Schema(".inference.bases.bumps:Radial", "centres width"),
    "Bumps": Schema(".inference.bases.bumps:Bumps", "centres widths weights view?"),
    "Signal": Schema(".inference.bases.inputs:Signal", "times values name hold?"),
    "Shifted": Schema(".inference.bases.inputs:Shifted", "basis steps step"),
    "Season": Schema(".inference.bases.clocks:Season", "period harmonics"),
    "Trend": Schema(".inference.bases.clocks:Trend", "origin"),
    "Swing": Schema(".inference.bases.memory:Swing", "span units"),
    "Custom": Schema(".inference.bases.functions:Custom", "function names time"),
    "Sum": Schema(".inference.bases.basis:Sum", "first second"),
    "Product": Schema(".inference.bases.basis:Product", "first second"),
    "Some": Schema(".inference.bases.basis:Subset", "basis kept"),
    # Posteriors
    "Posterior": Schema(
        ".inference.posterior:Posterior",
        "coefficients stderr diffusion diffusion_stderr measurement_noise measurement_noise_stderr "
        "diffusion_coefficients _root _diffusion_root _gaussian _problem _stream _total "
        "inclusion? status?",
        make=_posterior,
    ),
    "Drift": Schema(".inference.bases.equations:Drift", "basis known order levels? swing?"),
    "Sigma": Schema(".inference.bases.equations:Sigma", "basis floor"),
    "Confined": Schema(".inference.bases.equations:Confined", "drift normals limits pushes"),
    "Counted": Schema(".inference.bases.equations:Counted", "function origin step limits"),
    "Windows": Schema(
        ".inference.windows:Windows",
        "t terms coefficients stderr diffusion diffusion_stderr wander names",
    ),
    "InferredSpectrum": Schema(
        ".prediction.inferred_spectra:InferredSpectrum", "spectra centre noise"
    ),
    "Diagnostics": Schema(
        ".inference.diagnostics.result:Diagnostics",
        "names checks quantiles autocorrelation spectrum residuals",
    ),
    "Check": Schema(".inference.diagnostics.residuals:Check", "passed p detail"),
    "Comparison": Schema(".inference.diagnostics.simulations:Comparison", "at recorded simulated"),
    # What a posterior keeps so that it can `update` and `select`. Released files hold these.
    "Problem": Schema(
        ".inference.posterior:Problem",
        "drift diffusion names columns terms diffusion_terms prior exposure false_term_rate "
        "candidates? choice? epoch?",
    ),
    "Choice": Schema(
        ".inference.choice:Choice", "names scale step inputs wall jumps reason jitter?"
    ),
    "Scale": Schema(".inference.choice:Scale", "powers floors"),
    "Gaussian": Schema(".numerics.gaussian:LinearGaussian", "matrix vector free fixed"),
    "Stream": Schema(".inference.stream:Stream", "settled method recorded pending dt baseline?"),
    "Summary": Schema(
        ".inference.pieces:Summary",
        "kernels diffusion_kernels scheme sums squares findings?",
    ),
    "Findings": Schema(
        ".inference.pieces:Findings",
        "pieces status outliers periods rails hum level baseline weakest jumps? repeats?",
    ),
    "Scheme": Schema(
        ".inference.estimator.regression:Scheme", "accuracy lag width noise", retired="start"
    ),
    "Noise": Schema(".inference.estimator.noise:Noise", "value variance"),
    "Sums": Schema(
        ".inference.estimator.sums:Sums",
        "rows gram cross target scatter truncation noise noise_variance coarseness strength",
        retired="echo",
    ),
    "PathSums": Schema(".inference.estimator.midpoint:PathSums", "rows gram target squares slopes"),
    "SquareSums": Schema(".inference.estimator.diffusion:SquareSums", "gram cross target scatter"),
    "Kernels": Schema(
        ".inference.estimator.kernels:Kernels", "drift dtype mixing", "rows", _constructed
    ),
    "Mixed": Schema(".inference.estimator.kernels:Mixed", "basis matrix"),
    # Fitted and trained flows
    "Fit": Schema(
        ".fitting.result:RecordingFit",
        "params stderr system states labels covariance undetermined _model _plan "
        "states_stderr intervals? status? residuals? set_aside? _checks? _belief? starts? "
        "_firsts?",
        "_state_errors",
        _fit,
        retired="_summary",
    ),
    "ExperimentsFit": Schema(
        ".fitting.experiments_fit:ExperimentsFit",
        "params stderr system states labels covariance undetermined states_stderr intervals status "
        "residuals set_aside _checks _belief starts measurements predicted _systems _spread",
        "_state_errors _experiments",
        _fit,
    ),
    "MeasuredRows": Schema(
        ".fitting.experiments:Measurements", "condition time value family period label"
    ),
    "Belief": Schema(".fitting.result:Belief", "low high mean precision slopes rest log_evidence"),
    "Model": Schema(
        ".fitting.state_space:StateSpace",
        "system observe scheme variances sizes slack per_run? families? periods? stiff?",
    ),
    "Select": Schema(".dynamics.observables:Select", "indices"),
    "Plan": Schema(
        ".fitting.segments:Plan",
        "data centres sizes first dtype longest split warm_up origins? clock? knots? fewest?",
    ),
    "Recordings": Schema(
        ".fitting.segments:Recordings", "t y intervals runs names errors? leads? epoch?"
    ),
    "Training": Schema(
        ".learning.training:Training",
        "system diffusion diffusion_stderr held_out best converged",
    ),
    # Reconstructions and predictions
    "Reconstruction": Schema(
        ".embedding.reconstruction:Reconstruction",
        "exponent stderr regime reason system step window units names measurement_noise correction "
        "errors prediction_error surrogate_errors surrogate_exponents mended t growth pairs",
    ),
    "DelayMap": Schema(".embedding.windows:DelayMap", "centre scale limits kinked?"),
    "Forecast": Schema(".prediction.forecasts:Forecast", "t paths names status _measured?"),
    "Density": Schema(
        ".prediction.densities:Density",
        "density stderr edges outside mean mean_stderr std name time status",
    ),
    "Passage": Schema(".prediction.passages:Passage", "mean stderr times status"),
    "Potential": Schema(
        ".prediction.potentials:Potential", "x value stderr effective effective_stderr name status"
    ),
    "EntropyProduction": Schema(
        ".prediction.entropy:EntropyProduction", "value stderr bias status"
    ),
    "Ranking": Schema(
        ".prediction.comparison:Ranking", "names log_likelihood difference stderr samples"
    ),
    # Heart and breathing
    "Cardiorespiratory": Schema(
        ".physiology.analysis:Cardiorespiratory",
        "heart_rate heart_rate_stderr breathing_rate breathing_rate_stderr cardiac respiratory "
        "posterior coupling reverse_coupling coupling_over_time excluded rate",
    ),
    "ButterworthFit": Schema(
        ".physiology.butterworth:ButterworthFit", "components posterior cutoff orders gains costs"
    ),
    "Coupling": Schema(
        ".physiology.coupling:Coupling",
        "names frequencies frequency_stderr natural_frequencies natural_frequency_stderr diffusion "
        "links time equations windows",
    ),
    "Link": Schema(
        ".physiology.coupling:Link",
        "source target strength stderr interval p_value terms coefficients coefficient_stderr "
        "direction direction_stderr adjusted_p_value?",
    ),
    "PhasePosterior": Schema(
        ".physiology.limit_cycles:PhasePosterior",
        "names terms coefficients stderr diffusion system",
    ),
    "LimitCycles": Schema(".physiology.limit_cycles:_LimitCycles", "multiples"),
    "Phases": Schema(".physiology.phase:Phases", "values dt bandwidths names"),
    "Excluded": Schema(".physiology.quality:Excluded", "start end reason"),
    "Equation": Schema(".physiology.regression:Equation", "terms coefficients errors"),
    # Design and ABC
    "Design": Schema(
        ".tuning.result:Design",
        "reached params system spectrum misfit misfit_stderr history judge interrupted others",
    ),
    "History": Schema(".tuning.result:History", "params covariance exponents misfit steps"),
    "Judge": Schema(
        ".tuning.judge:Judge",
        "system target bounds log key solver dtype",
        make=_constructed,
        take=_judge_arguments,
    ),
    "Nearest": Schema(
        ".tuning.closest:Nearest", "reached distance params change system spectrum misfit"
    ),
    "Robustness": Schema(
        ".tuning.neighbourhood:Robustness", "target target_stderr regime regime_stderr"
    ),
    "Sensitivity": Schema(
        ".tuning.neighbourhood:Sensitivity", "labels directions strengths stderr"
    ),
    "Samples": Schema(
        ".tuning.bayes.result:Samples", "flat weights distances generations shortfall simulator"
    ),
    "Generation": Schema(".tuning.bayes.result:Generation", "tolerance simulations effective_size"),
    "Simulator": Schema(
        ".tuning.bayes.simulator:Simulator", "ensemble layout data noise summary regime learnt?"
    ),
    "Layout": Schema(".dynamics.parameters:ParameterVector", "shapes size labels", make=_vector),
    "Measurements": Schema(
        ".tuning.measurements:Measurements", "times values observe _names spread runs?"
    ),
    "Bands": Schema(".tuning.bayes.bands:Bands", "t mean stderr"),
    # Targets
    "Data": _target("data:Data", "data tolerance"),
    "Period": _target("quantities:Period", "low high _margin"),
    "Statistic": _target("quantities:Statistic", "low high _margin function"),
    "FunctionTarget": _target("quantities:Function", "low high _margin function"),
    "Mean": _of_variable("quantities:Mean"),
    "Amplitude": _of_variable("quantities:Amplitude"),
    "Threshold": _of_variable("quantities:Threshold"),
    "BifurcationTarget": _target("bifurcation:Bifurcation", "kind along at tolerance"),
    "RegimeTarget": _target("regime:Regime", "name"),
    "Exponents": _target("spectral:Exponents", "values _given _aim _tolerance"),
    "AtLeast": _target("spectral:AtLeast", "values _given _aim"),
    "Largest": _target("spectral:Largest", "index _least _margin"),
    "Dimension": _target("spectral:Dimension", "value tolerance"),
}
_KINDS = {schema.place: kind for kind, schema in SCHEMAS.items()}


def kind_of(value: Any) -> str | None:
    return _KINDS.get((type(value).__module__, type(value).__qualname__))


def take_apart(kind: str, value: Any) -> Fields:
    """The fields of `value`, by their stored names."""
    schema = SCHEMAS[kind]
    if schema.take is None:
        return {stored: getattr(value, name) for stored, name in schema.attributes.items()}
    taken = schema.take(value)
    return {stored: taken[name] for stored, name in schema.attributes.items()}


def _upgraded(kind: str, fields: Fields) -> tuple[str, Fields]:
    """Older files hold a status in three other forms."""
    if kind == "ModelStatus":
        return "Status", take_apart("Status", Status.named(fields["cause"], fields["explanation"]))
    if isinstance(fields.get("status"), str):
        return kind, fields | {"status": Status.named(fields["status"])}
    return "Status" if kind == "Trust" else kind, fields


def put_together(kind: str, fields: Fields) -> Any:
    """The inverse of `take_apart`."""
    kind, fields = _upgraded(kind, fields)
    if kind not in SCHEMAS:
        raise ValueError(f"it holds a {kind}, which this jaxinfer does not know: upgrade it")
    schema = SCHEMAS[kind]
    names = schema.attributes
    fields = {name: value for name, value in fields.items() if name not in schema.retired.split()}
    if not schema.required <= fields.keys() <= names.keys():
        raise TypeError(f"a {kind} has the fields {list(names)}, not {list(fields)}")
    return schema.make(schema.cls, {names[stored]: value for stored, value in fields.items()})
