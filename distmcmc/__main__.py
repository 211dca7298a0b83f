"""The entry point of `python -m distmcmc`."""

from distmcmc.cli import main

raise SystemExit(main())
