# `lazy_loader` reads these imports at run time, and type checkers read them statically.

from .api import resume as resume
from .api import sample as sample
from .batch import run_batch as run_batch
from .errors import ConvergenceWarning as ConvergenceWarning
from .errors import DistmcmcError as DistmcmcError
from .errors import FitWarning as FitWarning
from .errors import InputError as InputError
from .exports import export as export
from .formats import read as read
from .kinetics import fit_kinetics as fit_kinetics
from .launch.submission import submit as submit
from .pipeline.result import open_result as open_result
from .pipeline.status import status as status
from .pipeline.summary import summary as summary
from .regions import compare_regions as compare_regions
from .regions import measure_regions as measure_regions
from .report import plot_result as plot_result
from .report import write_report as write_report
from .simulation import simulate as simulate
