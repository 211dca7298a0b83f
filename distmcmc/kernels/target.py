"""The processor for which this process compiles the formulas."""

#: Only the subprocess of `kernels.cuda.lowering` sets this, before it imports any other kernel
#: module. In every other process the kernels are compiled for the CPU.
IS_CUDA = False
