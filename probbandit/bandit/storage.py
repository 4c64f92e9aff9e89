"""A bandit's state as a file. docs/live.md describes the format."""

import base64
import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any

import numpy as np

from probbandit import policies
from probbandit.arrays import Array, NumpyArray
from probbandit.bandit.adoption import Keeping
from probbandit.bandit.drift import Timeline
from probbandit.bandit.fingerprints import Digest, Fingerprints
from probbandit.bandit.state import Settings, State, Streams, agreed, require_whole
from probbandit.checks import ModelError
from probbandit.engines import KeptRows, Observations
from probbandit.families import Design, Statistics
from probbandit.fitting import Prior
from probbandit.fitting.adapting import for_arms, with_values_of
from probbandit.fitting.prior import encoding_of, restored
from probbandit.logs import Arms, Encoding, Features, Rows
from probbandit.logs.levels import in_order
from probbandit.policies import Policy
from probbandit.saving import Format, decode_label, encode_label
from probbandit.structure import Model, encoding_for

FORMAT = Format("bandit", version=2)
_TYPES = {"f": "<f8", "i": "<i8", "b": "?"}


def _declaration(state: State) -> dict[str, Any]:
    """The fields from which its model is analysed."""
    settings = state.settings
    return {
        "arms": list(map(encode_label, state.arms.labels)),
        "named": state.arms.named,
        "model": state.analysis.identity,
        "prior": settings.model.to_data() if isinstance(settings.model, Prior) else None,
        "policy": _encode_policy(settings.policy),
        "engine": settings.engine,
        "minimize": bool(settings.minimize),
        "half_life": settings.half_life and float(settings.half_life),
        "binarize": None if settings.binarize is None else list(map(float, settings.binarize)),
        "model_seed": str(settings.seed),
        "features": settings.encoding.features and settings.encoding.features.to_data(),
        "encoding": None if settings.encoding.is_plain else settings.encoding.to_data(),
    }


def encode(state: State) -> bytes:
    data = _declaration(state) | {
        "streams": list(map(_encode_generator, state.streams)),
        "pending": _encode_array(state.pending),
        "retired": _encode_array(state.retired),
        "values": _encode_array(state.engine.rewards.values),
        "transform": state.analysis.transform,
        "fingerprints": _encode_array(state.fingerprints.marks()),
        "batches": [
            [encode_label(name), own and [own.sums, own.of_rows and str(own.of_rows)]]
            for name, own in state.batches.items()
        ],
        "timeline": [[encode_label(name), _encode_arrays(own)] for name, own in state.timeline.parts.items()],
        "rewards": [_encode_segment(*segment) for segment in state.segments],
    }
    return FORMAT.encode({**data, "sha256": _checksum(data)})


def decode(
    path: str | os.PathLike[str],
    content: bytes,
    model: Model | None,
    policy: Policy | None,
    carry_over: bool,
    known: Iterable[State] = (),
) -> State:
    """If it was declared just as one of the `known` states was, its model need not be analysed again."""
    with FORMAT.decode(path, content) as data:
        if data.pop("sha256") != _checksum(data):
            raise ValueError(f"{path} has been edited or damaged since it was saved: its checksum is wrong.")
        data = data if "rewards" in data else _from_version_1(data)
        arms = Arms(map(decode_label, data["arms"]))
        arms.named = data["named"]
        kept = Encoding.from_data(
            data.get("encoding"), data.get("features") and Features.from_data(data["features"])
        )
        like = next((own for own in known if _is_declared_in(data, own)), None)
        settings = like.settings if like else _decode_settings(data, arms, kept, model, policy, carry_over)
        streams = Streams(*map(_decode_generator, data["streams"]))
        segments = tuple(map(_decode_segment, data["rewards"]))
        facts = {name: _decode_array(data[name]) for name in ("pending", "retired")}
        batches = {
            decode_label(name): own and Digest(own[0], own[1] and int(own[1]))
            for name, own in data["batches"]
        }
        fingerprints = Fingerprints(tuple(_decode_array(data["fingerprints"]).tolist()))
        timeline = Timeline(
            {decode_label(name): Statistics(**_decode_arrays(own)) for name, own in data.get("timeline", [])}
        )
        values = data["values"] and _decode_array(data["values"])
    if carry_over:
        require_whole(segments)
    fresh = State.create(settings, arms, streams, like.analysis if like else None)
    return fresh.holding(
        fresh.adopted(segments, Keeping(values, data["transform"], kept)),
        batches=batches,
        fingerprints=fingerprints,
        timeline=timeline,
        **facts,
    )


def _is_declared_in(data: dict[str, Any], state: State) -> bool:
    return all(data.get(name) == own for name, own in json.loads(json.dumps(_declaration(state))).items())


def _decode_settings(
    data: dict[str, Any],
    arms: Arms,
    kept: Encoding,
    model: Model | None,
    policy: Policy | None,
    carry_over: bool,
) -> Settings:
    model = _restore_model(data, model and for_arms(model, arms.labels), len(arms), kept, carry_over)
    return Settings(
        model,
        policy or _decode_policy(data["policy"]),
        int(data["model_seed"]),
        "auto" if carry_over else data["engine"],
        data["minimize"],
        data["half_life"],
        data["binarize"] and tuple(data["binarize"]),
        encoding_for(model, len(arms), _carried(kept, model) if carry_over else kept),
    )


def _from_version_1(data: dict[str, Any]) -> dict[str, Any]:
    def renamed(arrays: dict[str, Any] | None) -> dict[str, Any] | None:
        return arrays and {
            {"squares": "m2", "tallies": "category_counts"}.get(key, key): own for key, own in arrays.items()
        }

    seen, count = _decode_array(data["seen"]), _decode_array(data["statistics"]["count"])
    seen = np.maximum(
        seen.round(), (seen > 0) | (count > 0)
    )  # An estimate could be worth less than one reward.
    rewards = {"batch": None, "seen": _encode_array(seen), "statistics": renamed(data["statistics"])}
    return data | {
        "transform": data["lens"],
        "fingerprints": data.get("traces") or _encode_array(np.zeros(0, int)),
        "batches": [[name, None] for name in data["batch_ids"]],
        "rewards": [{**rewards, "detail": renamed(data["observed"])}],
    }


def _encode_segment(name: object, own: Observations) -> dict[str, Any]:
    detail = own.detail.rows if isinstance(own.detail, KeptRows) else own.detail
    arrays: dict[str, Any] = {"seen": _encode_array(own.seen), "statistics": _encode_arrays(own.statistics)}
    arrays |= {"folded": True} if own.is_folded else {}
    if isinstance(own.detail, KeptRows) and own.detail.sufficient_for:
        arrays["sufficient_for"] = own.detail.sufficient_for
    return {"batch": encode_label(name), **arrays, "detail": detail and _encode_arrays(detail)}


def _decode_segment(data: dict[str, Any]) -> tuple[Any, Observations]:
    statistics = _decode_arrays(data["statistics"])
    detail: Any = data["detail"] and _decode_arrays(data["detail"])
    if detail:
        detail = (
            KeptRows(Rows(**detail), is_folded="folded" in data, sufficient_for=data.get("sufficient_for"))
            if "arm" in detail
            else (Design if "factor" in detail else Statistics)(**detail)
        )
    return decode_label(data["batch"]), Observations(
        _decode_array(data["seen"]), Statistics(**statistics), detail
    )


def _carried(kept: Encoding, model: Model | None) -> Encoding:
    """Another model may give spare levels a meaning, and may have been fitted to other levels or arms."""
    fitted = agreed(kept.features, model)
    levels = {
        name: in_order([*kept.levels.get(name, ()), *fitted.levels.get(name, ())])
        for name in {**kept.levels, **fitted.levels}
    }
    return replace(fitted, levels=levels, arm_features=kept.arm_features or fitted.arm_features)


def _restore_model(
    data: dict[str, Any], model: Model | None, n_arms: int, kept: Encoding, carry_over: bool
) -> Model | None:
    fitted = data["prior"] and Prior.from_data(data["prior"], lambda: None)
    if model is not None and carry_over:
        return with_values_of(model, fitted, n_arms, kept) if fitted else model
    if data["model"] is None:
        if model is not None:
            raise ModelError(
                "The bandit was saved without a model. To give it this one, pass carry_over=True."
            )
        return None
    saved, own = fitted.params if fitted else {}, encoding_of(fitted)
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
    known = replace(kept, features=own.features or kept.features, levels=own.levels)
    model = restored(data["model"], model, n_arms, known, saved, carry_over=False)
    return model if data["prior"] is None else Prior.from_data(data["prior"], model)


def _checksum(data: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def _encode_policy(policy: Policy) -> dict[str, Any]:
    name = type(policy).__name__
    if policies.BUILT_IN.get(name) is not type(policy):
        return {"name": name, "repr": repr(policy)[:200]}
    return {
        "name": name,
        "settings": {key: np.asarray(value).tolist() for key, value in vars(policy).items()},
    }


def _decode_policy(data: dict[str, Any]) -> Policy:
    if "settings" not in data:
        raise ValueError(
            f"This was saved with the custom policy {data['name']!r}. Pass it again, as "
            f"policy={data.get('repr', '')}."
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


def _encode_array(array: Array | None) -> list[Any] | None:
    if array is None:
        return None
    kind = array.dtype.kind
    return [kind, list(array.shape), base64.b64encode(array.astype(_TYPES[kind]).tobytes()).decode()]


def _decode_array(data: list[Any]) -> NumpyArray:
    return np.frombuffer(base64.b64decode(data[2]), _TYPES[data[0]]).reshape(data[1]).copy()


def _encode_arrays(record: Statistics | Design | Rows) -> dict[str, Any]:
    return {field.name: _encode_array(getattr(record, field.name)) for field in fields(record)}


def _decode_arrays(data: dict[str, Any]) -> dict[str, Any]:
    return {name: part and _decode_array(part) for name, part in data.items()}
