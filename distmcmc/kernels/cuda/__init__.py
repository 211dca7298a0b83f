"""The primitives, the convolution and the compiler of the CUDA target."""
