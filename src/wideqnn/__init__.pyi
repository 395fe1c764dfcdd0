from . import circuits as circuits
from ._budget import Budget as Budget
from ._circuit.circuit import Circuit as Circuit
from ._circuit.expressions import Expression as Expression
from ._circuit.laws import Normal as Normal
from ._circuit.laws import Uniform as Uniform
from ._circuit.observables import Projector as Projector
from ._engine.recipes import Strategy as Strategy
from ._engine.threads import get_threads as get_threads
from ._engine.threads import set_threads as set_threads
from ._errors import InputError as InputError
from ._errors import SampledWarning as SampledWarning
from ._errors import TooCostlyError as TooCostlyError
from ._errors import UnsupportedError as UnsupportedError
from ._forecast.forecast import Forecast as Forecast
from ._forecast.gaussian import Gaussian as Gaussian
from ._forecast.verdict import Verdict as Verdict
from ._kernels.result import Kernels as Kernels
from ._models.copies import Copies as Copies
from ._models.light_cones import LightCones as LightCones
from ._models.model import Model as Model
from ._models.network import Network as Network
from ._models.plan import Plan as Plan
from ._progress import show_progress as show_progress

__version__: str
