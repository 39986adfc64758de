"""Runs a helmray command on a cluster's head node.

    ray submit clusters/aws.yaml clusters/submit.py -- run core -m openai/gpt2 -o s3://BUCKET/results

`ray submit` uploads this one file, and the cluster file installs helmray. Arguments reach the head unquoted, so put
anything with a space or a shell character in a suite file.
"""

import os
import sys
from pathlib import Path

from typer.main import get_group

from helmray.cli import app, main

# Where the cluster files put the checkout. From there, a relative path means what it means on your own machine.
CHECKOUT = Path.home() / "helmray-src"

if __name__ == "__main__":
    os.environ.setdefault("RAY_ADDRESS", "auto")
    if Path.cwd() == Path.home() and CHECKOUT.is_dir():
        os.chdir(CHECKOUT)
    arguments = sys.argv[1:]
    names_a_command = arguments and arguments[0] in get_group(app).commands
    main(arguments if names_a_command else ["run", *arguments])
