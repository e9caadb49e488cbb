"""A model's JSON files to the processor's fields."""

import math
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from codeclab.checks import brief, whole_number
from codeclab.errors import CodeclabError, refuse_if
from codeclab.storage import hub
from codeclab.storage.files import PathLike, read_json_object
from codeclab.vision.checks import per_channel

Fields = dict[str, Any]

_MODEL_FILE = "config.json"
_PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json")
_INSIST = "strict=False"

_MODEL_KEYS = {"patch_size": "patch_size", "merge_size": "downsample_factor"}
_PROCESSOR_KEYS = _MODEL_KEYS | {
    "downsample_factor": "downsample_factor",
    "min_image_tokens": "min_num_image_tokens",
    "min_num_image_tokens": "min_num_image_tokens",
    "max_image_tokens": "max_num_image_tokens",
    "max_num_image_tokens": "max_num_image_tokens",
    "image_mean": "image_mean",
    "image_std": "image_std",
}
# Steps that this processor always takes. A file that asks for others describes another model.
_FIXED = {
    "do_resize": True,
    "do_rescale": True,
    "do_normalize": True,
    "resample": 1,  # Pillow's number for Lanczos
    "rescale_factor": 1 / 255,
}
# Keys that say nothing about the pixels of a still image.
_IRRELEVANT = re.compile(
    r"video|audio|temporal|processor_(class|type)|^(auto_map|chat_template|feature_extractor"
    r"|do_convert_rgb|transformers_version|image(_start|_end)?_token|patch_token)$"
)


def model_fields(config: object, name: str) -> Fields:
    """The fields that a model's `vision_config` sets."""
    vision = config.get("vision_config") if isinstance(config, Mapping) else None
    if not vision or not isinstance(vision, Mapping):
        raise CodeclabError(
            f"{name}: vision_config is missing or empty; give the contents of a vision model's "
            f"{_MODEL_FILE}"
        )
    return _fields(vision, _MODEL_KEYS, name)


def pretrained_fields(source: PathLike, overrides: Fields, strict: bool) -> Fields:
    """The fields that a folder or hub repository sets, and over them the user's."""
    find = _finder(source)
    model: Fields | None = None
    if (path := find(_MODEL_FILE)) and (config := read_json_object(path)).get("vision_config"):
        model = model_fields(config, str(path))

    unknown = None  # offline, a file that the hub lacks can look like one never downloaded
    for filename in _PROCESSOR_FILES:
        try:
            path = find(filename)
        except hub.HubUnreachableError:
            unknown = filename
            continue
        if path and (fields := _processor_fields(path, strict)):
            for field, value in (model or {}).items():
                if fields.setdefault(field, value) != value and field not in overrides:
                    raise CodeclabError(
                        f"{path}: sets {field} to {fields[field]}, but {_MODEL_FILE} has {value}; "
                        f"pass the {field} that the model was trained with"
                    )
            return fields | overrides
    if unknown:
        cause = f"{source}: the hub is out of reach, so its {unknown} may be missed"
        refuse_if(strict, cause, "check the connection", _INSIST)
    if model is None:
        raise CodeclabError(
            f"{source}: has neither a vision_config in {_MODEL_FILE} nor image settings in "
            f"{' or '.join(_PROCESSOR_FILES)}; give a vision model's folder or hub id"
        )
    return model | overrides


def _finder(source: PathLike) -> Callable[[str], Path | None]:
    if not isinstance(source, str | os.PathLike):
        raise CodeclabError(f"got {brief(source)} as the model; give a folder or a hub id")
    folder = Path(os.path.expanduser(source))
    if os.path.isdir(folder):
        return lambda filename: folder / filename if os.path.lexists(folder / filename) else None
    if os.path.exists(folder):
        raise CodeclabError(f"{source}: this is a file; give the folder that holds it")
    if isinstance(source, str) and hub.is_repository(source):
        return lambda filename: hub.fetch(source, filename)
    raise CodeclabError(f"{source}: no such folder; give a folder, or a hub id like owner/name")


def _processor_fields(path: Path, strict: bool) -> Fields:
    config = read_json_object(path)
    settings = config.get("image_processor", config)
    if not isinstance(settings, dict):
        raise CodeclabError(f"{path}: image_processor is {brief(settings)}; make it an object")
    for key, fixed in _FIXED.items():
        value = settings.get(key)
        if isinstance(value, str):
            raise CodeclabError(f"{path}: {key} is the text {brief(value)}; write it unquoted")
        same = isinstance(value, int | float) and math.isclose(value, fixed, rel_tol=1e-6)
        if value is not None and not same:
            raise CodeclabError(
                f"{path}: {key} is {brief(value)}, but this processor only does {fixed}; "
                "check that these are a Muse Spark model's files"
            )
    fields = _fields(settings, _PROCESSOR_KEYS, str(path))
    known = _PROCESSOR_KEYS.keys() | _FIXED.keys()
    ignored = [
        key
        for key, value in settings.items()
        if value is not None and key not in known and not _IRRELEVANT.search(key)
    ]
    if ignored:
        cause = f"{path}: has settings that this processor would ignore: {ignored}"
        refuse_if(strict, cause, "check their spelling", _INSIST)
    return fields


def _fields(settings: Mapping[str, Any], keys: Mapping[str, str], name: str) -> Fields:
    fields: Fields = {}
    for key, field in keys.items():
        if key not in settings:
            continue
        value = settings[key]
        label = f"{name}: {key}"
        if field in ("image_mean", "image_std"):
            value = per_channel(label, [value] * 3 if isinstance(value, int | float) else value)
        else:
            integral = isinstance(value, float) and value.is_integer()
            value = whole_number(label, int(value) if integral else value)
        if fields.setdefault(field, value) != value:
            raise CodeclabError(
                f"{label} is {value}, but its other spelling is {fields[field]}; keep one of them"
            )
    return fields
