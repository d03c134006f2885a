"""The models that have names, and how a model that a user gives is recognised. A name never identifies weights."""

import re
from dataclasses import replace
from pathlib import Path

from plmdb.encoders.checkpoints import read_config, read_esm
from plmdb.encoders.files import Model, is_t5, locate, weight_digests
from plmdb.errors import PlmdbError
from plmdb.models import calibration
from plmdb.models.profiles import SHIPPED_PROFILES, ProfileModel, profile_model
from plmdb.storage.digests import fingerprint

_NAMED = [
    Model(
        "esm2-8m",
        "facebook/esm2_t6_8M_UR50D",
        revision="c731040fcd8d73dceaa04b0a8e6329b345b0f5df",
        weights="18da04f7c20e9e5def6c86ea8bc41fcd",
        inputs="78571c4078ea91a06b6dc4ceebf68808",
    ),
    Model(
        "esm2-35m",
        "facebook/esm2_t12_35M_UR50D",
        revision="6fbf070e65b0b7291e7bbcd451118c216cff79d8",
        weights="2d7a4b83798cc62942c376372f55ff6d",
        inputs="29cc02f590300d491d19a78cbe496684",
    ),
    Model(
        "esm2-150m",
        "facebook/esm2_t30_150M_UR50D",
        revision="a695f6045e2e32885fa60af20c13cb35398ce30c",
        weights="816981498e4c9db667658af3427cab90",
        inputs="7cefbbacad28083fd956e1a508bbcc20",
    ),
    Model(
        "esm2-650m",
        "facebook/esm2_t33_650M_UR50D",
        revision="08e4846e537177426273712802403f7ba8261b6c",
        weights="2347f843dc60a7e00da1b03b0eb469ce",
        inputs="689725130b03d1330803fdcc54620d60",
    ),
    Model(
        "student-28m",
        "package:student-28m",
        weights="fdad789f931f7df4b0a8c3fbc94b92c4",
        inputs="29cc02f590300d491d19a78cbe496684",
    ),
    Model(
        "student-6m",
        "package:student-6m",
        weights="636fee31323ee43414fad3466a39f775",
        inputs="78571c4078ea91a06b6dc4ceebf68808",
    ),
    Model("esm1b", "facebook/esm1b_t33_650M_UR50S"),
    Model("prott5", "Rostlab/prot_t5_xl_half_uniref50-enc"),
]
REGISTRY = {model.name: model for model in _NAMED}
_DEPTHS = {"esm1b": 33, "prott5": 24}  # vectors of these are imported by users who lack the weights


def same_model(first: Model, second: Model) -> bool:
    """By their weights, or by their source where the weights have not been seen."""
    if first.weights and second.weights:
        return first.weights == second.weights and len({first.inputs, second.inputs} - {""}) < 2
    unseen, other = (second, first) if first.weights else (first, second)
    # Imported vectors come without weights. Only the user can vouch for a copy of their model, by giving it that name.
    is_vouched_for = unseen in REGISTRY.values() and other.is_local and other.name == unseen.name
    return first.source == second.source or is_vouched_for


def registered(model: Model) -> Model | None:
    """The named model with these weights."""
    return next((named for named in REGISTRY.values() if named.weights and same_model(named, model)), None)


def identified(model: Model) -> Model:
    """The model with its digests and revision. A copy of a named model takes that name, and no other model does."""
    if model.weights:
        return model
    path = locate(model)
    weights, inputs = weight_digests(path)
    model = replace(model, weights=weights, inputs=inputs, revision="" if model.is_local else path.name)
    if named := registered(model):
        return replace(model, name=named.name)
    has_a_taken_name = model.name in REGISTRY and REGISTRY[model.name].weights
    return replace(model, name=unique_name(model)) if has_a_taken_name else model


def unique_name(model: Model) -> str:
    return f"{model.name}-{fingerprint(model.weights or model.source, model.inputs)[:8]}"


def find_model(text: str) -> Model:
    """The model that `--model` names. Nothing is downloaded."""
    for model in REGISTRY.values():
        if text.lower() in (model.name, model.source.lower()):
            return model
    path = Path(text).expanduser()
    name = re.sub(r"\W+", "-", path.resolve().name.removesuffix(".pt").lower(), flags=re.ASCII).strip("-") or "model"
    if path.exists():
        return identified(Model(name, str(path.resolve())))
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", text) or text.endswith(".pt"):
        raise PlmdbError(
            f"{text}: no such model; use {', '.join(REGISTRY)}, a Hugging Face id, a folder or a fair-esm .pt file"
        )
    return Model(name, text)


def shipped_calibration(model: Model) -> Path | None:
    """The package's, or the one that `distil` put into the model's folder."""
    if named := registered(model):
        path = calibration.SHIPPED / f"{named.name}.safetensors"
    elif model.is_local:
        path = Path(model.source) / calibration.IN_MODEL_FOLDER
    else:
        return None
    return path if path.exists() else None


def profile_model_of(model: Model) -> ProfileModel:
    named = registered(model)
    if not (found := named and profile_model(named.name)):
        known = " or ".join(sorted(path.stem for path in SHIPPED_PROFILES.glob("*.safetensors")))
        raise PlmdbError(f"{model.name} has no profile head, which --preset fast needs; use --model {known}")
    return found


def depth_of(model: Model) -> int:
    """Its number of layers."""
    if model in REGISTRY.values() and model.name in _DEPTHS:
        return _DEPTHS[model.name]
    path = locate(model)
    return int(read_config(path)["num_layers"]) if is_t5(path) else read_esm(path).shape.depth


def is_esm1b(model: Model) -> bool:
    """Whether it has ESM-1b's architecture, wherever it is kept."""
    if model.source == REGISTRY["esm1b"].source:
        return True
    if registered(model) or not (model.is_local and Path(model.source).exists()):
        return False
    return not is_t5(locate(model)) and not read_esm(locate(model)).shape.rotary
