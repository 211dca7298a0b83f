"""Run the speed benchmarks, each in a separate process. This takes about an hour on two cores."""

import argparse
import subprocess
import sys

BENCHMARK_COMMANDS = {
    "features": ["features"],
    "end_to_end": ["end_to_end"],
    "peers": ["peers"],
    "peak": ["peak"],
    "size": ["size"],
    "scaling": ["scaling", "scaling --shape 192,192,192"],
    "regions": ["regions --shape 1024,1024", "regions --shape 30,128,128 --axes tyx"],
    "formats": ["formats"],
    "projection": ["projection"],
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=BENCHMARK_COMMANDS, default=list(BENCHMARK_COMMANDS)
    )
    for name in parser.parse_args().only:
        for command in BENCHMARK_COMMANDS[name]:
            print(f"\n# python -m benchmarks.{command}", flush=True)
            subprocess.run([sys.executable, "-m", *f"benchmarks.{command}".split()], check=True)
