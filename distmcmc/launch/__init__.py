"""Job submission to Slurm, Ray's job server or Kubernetes. `submission` is the entry point."""
