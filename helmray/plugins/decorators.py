"""The decorators that make a plugin of a function or a class. They only take note of it, and import nothing heavy."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, overload

from helmray.errors import InputError

Target = TypeVar("Target", bound=Callable[..., Any])
Kind = Literal["scenario", "metric", "perturbation", "backend"]


@dataclass(frozen=True)
class Plugin:
    kind: Kind
    name: str
    target: Callable[..., Any]
    settings: Mapping[str, Any]
    # The user's own mark of a change that the code does not show.
    version: str = ""

    @property
    def description(self) -> str:
        return inspect.cleandoc(self.target.__doc__ or "").partition("\n")[0]


# A later definition replaces an earlier one, as when a notebook's cell is run again.
DEFINED: dict[tuple[Kind, str], Plugin] = {}


@overload
def scenario(target: Target, /) -> Target: ...
@overload
def scenario(*, name: str | None = None, **options: Any) -> Callable[[Target], Target]: ...
def scenario(target: Any = None, /, *, name: str | None = None, **options: Any) -> Any:
    """Makes a scenario, `-s NAME`, of a function that yields rows as dictionaries.

    The rows are read as a file's are, and `options` are a file's options. The function's own parameters can be set in
    the entry, as in `-s NAME:digits=3`.
    """
    return _define("scenario", target, name, options)


@overload
def metric(target: Target, /) -> Target: ...
@overload
def metric(
    *, name: str | None = None, lower_is_better: bool = False, version: str = ""
) -> Callable[[Target], Target]: ...
def metric(target: Any = None, /, *, name: str | None = None, lower_is_better: bool = False, version: str = "") -> Any:
    """Makes a metric, `metrics=NAME`, of a function of a prediction and its `Instance`.

    It returns a number, or None where the metric does not apply.
    """
    return _define("metric", target, name, {"lower_is_better": lower_is_better}, version)


@overload
def perturbation(target: Target, /) -> Target: ...
@overload
def perturbation(
    *, name: str | None = None, kind: Literal["robustness", "fairness"] = "robustness", version: str = ""
) -> Callable[[Target], Target]: ...
def perturbation(target: Any = None, /, *, name: str | None = None, kind: str = "robustness", version: str = "") -> Any:
    """Makes a perturbation, `data_augmentation=NAME`, of a function of an input's text and a seeded `Random`."""
    if kind not in ("robustness", "fairness"):
        raise InputError(f'A perturbation\'s kind is "robustness" or "fairness", not "{kind}".')
    return _define("perturbation", target, name, {"kind": kind}, version)


@overload
def backend(target: Target, /) -> Target: ...
@overload
def backend(
    *, name: str | None = None, likelihoods: bool = False, style: Literal["chat", "base"] = "base", version: str = ""
) -> Callable[[Target], Target]: ...
def backend(
    target: Any = None, /, *, name: str | None = None, likelihoods: bool = False, style: str = "base", version: str = ""
) -> Any:
    """Makes a model, `-m NAME`, of a function from a `Request` to text or a `Completion`.

    A class is made once in each replica. With `-m NAME:TARGET` it is given TARGET. `likelihoods` says that it also
    answers requests that have `echo` set. With `style="chat"` it is asked as a chat model is.
    """
    if style not in ("chat", "base"):
        raise InputError(f'A back end\'s style is "chat" or "base", not "{style}".')
    return _define("backend", target, name, {"likelihoods": likelihoods, "style": style}, version)


def _define(kind: Kind, target: Any, name: str | None, settings: Mapping[str, Any], version: str = "") -> Any:
    def note(target: Any) -> Any:
        chosen = name or getattr(target, "__name__", "")
        if not callable(target) or not chosen.replace("-", "_").isidentifier():
            raise InputError(
                f"@helmray.{kind} goes on a function or a class. To choose its name, which is made of letters, "
                f'digits and underscores, write @helmray.{kind}(name="NAME").'
            )
        DEFINED[kind, chosen] = Plugin(kind, chosen, target, settings, str(version))
        return target

    return note if target is None else note(target)
