"""The subprocess that lowers one kernel to unoptimized LLVM IR with the CUDA primitives.

A process can compile the formulas for only one target, so `kernels.cuda.compiler` starts this
module with the kernel's name and argument types on standard input, and reads the IR from standard
output. Nothing here may import another kernel module before `main` has selected the target.
"""

import pickle
import sys
from collections.abc import Callable
from importlib import import_module

import numba
import numpy as np
from numpy.typing import NDArray

from distmcmc.kernels import target

#: The name of the LLVM function that runs all jobs.
JOB_LOOP_SYMBOL = "run_jobs"


def _create_job_loop(kernel: Callable[..., None]) -> Callable[..., None]:
    """Wrap `kernel` in a persistent loop, in which thread blocks take the next job when idle."""
    from distmcmc.kernels.cuda import intrinsics, threads

    def run_jobs(
        counter: NDArray[np.int64], jobs: NDArray[np.int64], arguments: tuple[object, ...]
    ) -> None:
        slots = intrinsics.get_shared_integers()
        job = intrinsics.read_block_index()
        while job < len(jobs):
            kernel(jobs[job : job + 1], *arguments)
            threads.synchronize_threads()
            if threads.get_thread_index() == 0:
                completed_count = threads.add_atomically(counter, 0, 1)
                if completed_count == len(jobs) - 1:  # Reset the counter for the next launch.
                    threads.add_atomically(counter, 0, -len(jobs))
                slots[threads.JOB_SLOT] = intrinsics.read_block_count() + completed_count
            threads.synchronize_threads()
            job = slots[threads.JOB_SLOT]

    return run_jobs


def main() -> None:
    """Read (module name, kernel name, argument types), and write the IR of the job loop."""
    target.IS_CUDA = True
    module_name, kernel_name, argument_types = pickle.load(sys.stdin.buffer)
    job_loop = _create_job_loop(getattr(import_module(module_name), kernel_name))
    options = {"_nrt": False, "no_cfunc_wrapper": True, "no_cpython_wrapper": True}
    dispatcher = numba.njit(argument_types, error_model="numpy", **options)(job_loop)  # type: ignore[call-overload]
    result = dispatcher.overloads[argument_types]
    text = result.library.get_llvm_str()
    sys.stdout.write(text.replace(f"@{result.fndesc.mangled_name}(", f"@{JOB_LOOP_SYMBOL}("))


if __name__ == "__main__":
    main()
