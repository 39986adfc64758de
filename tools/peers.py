"""Creates or reuses the environments of the evaluators that helmray is tested against.

They lie under the folder that HELMRAY_PEERS names, or else in helmray's cache. To install them ahead of an offline run:

    python tools/peers.py helm lm-eval
"""

import argparse
import os
import re
import subprocess
import venv
from dataclasses import dataclass
from pathlib import Path

# Installed first, so that no peer pulls in a newer build. It is the release that the reference outputs were made with.
TORCH = "torch==2.13.0"


@dataclass(frozen=True)
class Peer:
    requirement: str
    # What it needs to run local models and to call an OpenAI-compatible server.
    extras: tuple[str, ...]
    # Declared by the peer, but not needed for text.
    without: tuple[str, ...] = ()


PEERS = {
    "helm": Peer(
        "crfm-helm==0.5.16",
        ("accelerate", "openai", "pillow", "sentencepiece", "tiktoken"),
        without=("torchvision",),
    ),
    "lm-eval": Peer("lm-eval[hf,api]==0.4.13", ()),
}


def folder(name: str) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "helmray" / "peers"
    return Path(os.environ.get("HELMRAY_PEERS") or default).expanduser() / name


def is_installed(name: str) -> bool:
    return _stamp(name).is_file() and _stamp(name).read_text() == repr((TORCH, PEERS[name]))


def environment(name: str) -> Path:
    """The `bin` folder of a peer's environment, which is installed if it is absent, unfinished or out of date."""
    if not is_installed(name):
        _install(name)
    return folder(name) / "bin"


def _stamp(name: str) -> Path:
    return folder(name) / "installed.txt"


def _install(name: str) -> None:
    peer, python = PEERS[name], folder(name) / "bin" / "python"

    def pip(*arguments: str) -> None:
        options = ["--quiet", "--disable-pip-version-check", "--no-warn-conflicts"]
        subprocess.run([python, "-m", "pip", "install", *options, *arguments], check=True)

    venv.create(folder(name), clear=True, with_pip=True, symlinks=True)
    pip(TORCH)
    wanted = [peer.requirement]
    if peer.without:
        pip("--no-deps", peer.requirement)
        ask = f"from importlib.metadata import requires; print(*requires({_project(peer.requirement)!r}), sep='\\n')"
        declared = subprocess.run([python, "-c", ask], check=True, capture_output=True, text=True).stdout.splitlines()
        wanted = [each for each in declared if "extra ==" not in each and _project(each) not in peer.without]
    pip(TORCH, *wanted, *peer.extras)
    _stamp(name).write_text(repr((TORCH, peer)))


def _project(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement, maxsplit=1)[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peers", nargs="+", choices=PEERS)
    for each in parser.parse_args().peers:
        print(environment(each))
