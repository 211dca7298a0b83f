"""Construction of a sampler by name."""

from distmcmc.model.posterior import Posterior
from distmcmc.sampling.backend import Backend, CpuBackend
from distmcmc.sampling.block_sampler import BlockSampler
from distmcmc.sampling.communicator import Communicator, Mailbox
from distmcmc.sampling.metropolis import MetropolisSampler
from distmcmc.sampling.sampler import DeviceName, Sampler, WorkerAssignment
from distmcmc.sampling.threads import ThreadPool
from distmcmc.tiling.blocks import Grid


def create_cuda_backend(_: ThreadPool) -> Backend:
    """Create the back end for the first visible GPU, or for the emulator if it is selected."""
    from distmcmc.sampling.cuda.backend import CudaBackend
    from distmcmc.sampling.cuda.devices import open_device

    return CudaBackend(open_device())


def create_sampler(
    name: str,
    posterior: Posterior,
    grid: Grid,
    assignment: WorkerAssignment,
    seed: int,
    communicator: Communicator | None = None,
    device: DeviceName = "cpu",
) -> Sampler:
    """Create the "block" or the "metropolis" sampler for one worker.

    A worker that owns all of its chains' tiles needs no `communicator`. Only the block
    sampler can run on the `device` "cuda".
    """
    match name:
        case "block":
            create_backend = create_cuda_backend if device == "cuda" else CpuBackend
            communicator = communicator or Mailbox()
            return BlockSampler(posterior, grid, assignment, seed, communicator, create_backend)
        case "metropolis":
            return MetropolisSampler(posterior, assignment.chain_ids, seed)
    raise ValueError(f"Unknown sampler name={name!r}: expected 'block' or 'metropolis'.")
