"""Makes Python environments with no network, by letting them see the packages that are installed here."""

import sysconfig
import venv

OFFLINE_PIP = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}


def make_environment(folder):
    """Returns its `bin`, which has python, pip and ray. helmray is not among what it can import."""
    venv.create(folder)
    next(folder.glob("lib/*/site-packages")).joinpath("outer.pth").write_text(sysconfig.get_path("purelib"))
    for name, module in {"pip": "pip", "ray": "ray.scripts.scripts"}.items():
        program = folder / "bin" / name
        program.write_text(f'#!/bin/sh\nexec {folder}/bin/python -m {module} "$@"\n')
        program.chmod(0o755)
    return folder / "bin"
