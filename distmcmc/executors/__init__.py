"""The runtimes that execute a run: local threads, a private Ray, or an existing Ray cluster."""
