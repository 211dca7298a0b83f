"""The primitives and the convolution of the CPU target."""
