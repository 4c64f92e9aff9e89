"""A blueprint as a file. docs/live.md describes the format."""

import base64
import hashlib
import json
import os
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np

from probbandit import policies
from probbandit.arrays import Array
from probbandit.bandit.blueprint import Blueprint, Settings, Streams
from probbandit.bandit.history import History
from probbandit.checks import ModelError
from probbandit.families import Design, Statistics
from probbandit.fitting import Prior
from probbandit.fitting.prior import for_arms, with_values_of
from probbandit.logs import Arms, Features, Rows
from probbandit.logs.features import size_of
from probbandit.policies import Policy
from probbandit.saving import Format, decode_label, encode_label
from probbandit.structure import Model
from probbandit.structure.identity import Size, restore_model

FORMAT = Format("bandit", version=1)
_OBSERVED: dict[str, Any] = {"arm": Rows, "count": Statistics, "factor": Design}
"""By the first field that tells them apart."""


def write(path: str | os.PathLike[str], blueprint: Blueprint, identity: dict[str, Any] | None) -> None:
    settings, history = blueprint.settings, blueprint.history
    data = {
        "arms": list(map(encode_label, blueprint.arms.labels)),
        "named": blueprint.arms.named,
        "model": identity,
        "prior": settings.model.to_data() if isinstance(settings.model, Prior) else None,
        "policy": _encode_policy(settings.policy),
        "engine": settings.engine,
        "minimize": bool(settings.minimize),
        "half_life": settings.half_life and float(settings.half_life),
        "binarize": None if settings.binarize is None else list(map(float, settings.binarize)),
        "model_seed": str(settings.model_seed),
        "features": settings.features and asdict(settings.features),
        "traces": _encode_array(history.fingerprints),
        "streams": [_encode_generator(generator) for generator in vars(blueprint.streams).values()],
        "batch_ids": list(map(encode_label, history.batch_ids)),
        "lens": history.lens,
        **{name: _encode_array(getattr(history, name)) for name in ("values", "seen", "pending", "retired")},
        "statistics": _encode_arrays(history.statistics),
        "observed": history.observed and _encode_arrays(history.observed),
    }
    FORMAT.write(path, {**data, "sha256": _checksum(data)})


def read(
    path: str | os.PathLike[str], model: Model | None, policy: Policy | None, carry_over: bool
) -> Blueprint:
    with FORMAT.read(path) as data:
        if data.pop("sha256") != _checksum(data):
            raise ValueError(f"{path} has been edited or damaged since it was saved: its checksum is wrong.")
        arms = Arms(map(decode_label, data["arms"]))
        arms.named = data["named"]
        features = data.get("features") and Features(**data["features"])
        features = features and replace(features, names=features.names and tuple(features.names))
        settings = Settings(
            _restore_model(
                data, model and for_arms(model, arms.labels), (len(arms), size_of(features)), carry_over
            ),
            policy or _decode_policy(data["policy"]),
            "auto" if carry_over else data["engine"],
            data["minimize"],
            data["half_life"],
            data["binarize"] and tuple(data["binarize"]),
            int(data["model_seed"]),
            features,
        )
        observed: Any = data["observed"] and _decode_arrays(data["observed"])
        history = History(
            Statistics(**_decode_arrays(data["statistics"])),
            **{name: _decode_array(data[name]) for name in ("values", "seen", "pending", "retired")},
            batch_ids=list(map(decode_label, data["batch_ids"])),
            observed=observed
            and next(kind for key, kind in _OBSERVED.items() if key in observed)(**observed),
            lens=data["lens"],
            fingerprints=_decode_array(data.get("traces")),
        )
        return Blueprint(settings, arms, history, Streams(*map(_decode_generator, data["streams"])))


def _restore_model(data: dict[str, Any], model: Model | None, size: Size, carry_over: bool) -> Model | None:
    if model is not None and carry_over:
        prior = data["prior"] or {"params": {}}
        return with_values_of(model, prior["params"], size, prior.get("features"))
    if data["model"] is None:
        if model is not None:
            raise ModelError(
                "The bandit was saved without a model. To give it this one, pass carry_over=True."
            )
        return None
    saved = {name: np.array(value) for name, value in (data["prior"] or {"params": {}})["params"].items()}
    if isinstance(model, Prior):
        given = model.params
        if given.keys() != saved.keys() or not all(
            np.allclose(given[name], saved[name], 1e-9, 0) for name in saved
        ):
            raise ModelError(
                "The prior's values are not those that the bandit was saved with. To use its rewards with "
                "this prior, pass carry_over=True."
            )
        model = model.model
    model = restore_model(data["model"], model, size, saved, carry_over=False)
    return model if data["prior"] is None else Prior.from_data(data["prior"], model)


def _checksum(data: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def _encode_policy(policy: Policy) -> dict[str, Any]:
    name = type(policy).__name__
    if policies.BUILT_IN.get(name) is not type(policy):
        return {"name": name}
    return {
        "name": name,
        "settings": {key: np.asarray(value).tolist() for key, value in vars(policy).items()},
    }


def _decode_policy(data: dict[str, Any]) -> Policy:
    if "settings" not in data:
        raise ValueError(
            f"This was saved with the custom policy {data['name']!r}. Pass it again, as policy=."
        )
    policy: Policy = policies.BUILT_IN[data["name"]](**data["settings"])
    return policy


def _encode_generator(generator: np.random.Generator) -> list[str]:
    """As text, since other programs round JSON's large numbers."""
    state: Any = generator.bit_generator.state
    return list(
        map(str, [state["state"]["state"], state["state"]["inc"], state["has_uint32"], state["uinteger"]])
    )


def _decode_generator(data: list[str]) -> np.random.Generator:
    state, inc, has_uint32, uinteger = map(int, data)
    bits = np.random.PCG64(0)
    bits.state = {
        "bit_generator": "PCG64",
        "state": {"state": state, "inc": inc},
        "has_uint32": has_uint32,
        "uinteger": uinteger,
    }
    return np.random.Generator(bits)


_TYPES = {"f": "<f8", "i": "<i8", "b": "?"}


def _encode_array(array: Array | None) -> list[Any] | None:
    if array is None:
        return None
    kind = array.dtype.kind
    return [kind, list(array.shape), base64.b64encode(array.astype(_TYPES[kind]).tobytes()).decode()]


def _decode_array(data: list[Any] | None) -> Array:
    return data and np.frombuffer(base64.b64decode(data[2]), _TYPES[data[0]]).reshape(data[1]).copy()


def _encode_arrays(record: Any) -> dict[str, Any]:
    return {field.name: _encode_array(getattr(record, field.name)) for field in fields(record)}


def _decode_arrays(data: dict[str, Any]) -> dict[str, Array]:
    return {
        {"squares": "m2", "tallies": "category_counts"}.get(name, name): _decode_array(part)
        for name, part in data.items()
    }
