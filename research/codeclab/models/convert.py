"""Writing a tokenizer to a model folder or a GGUF file."""

from pathlib import Path

from flax import nnx

from codeclab.errors import CodeclabError
from codeclab.models.base import Decoder, Encoder
from codeclab.models.family import Component, Family, Network, Writer
from codeclab.models.registry import open_model
from codeclab.storage.files import PathLike, atomic_path, check_writable
from codeclab.weights.table import on_host
from codeclab.weights.writing import FileType


def convert(source: PathLike, target: Path, kind: FileType, *, strict: bool = True) -> None:
    """A `target` that ends in .gguf is a GGUF file; any other is a safetensors folder."""
    _check_target(target, kind)
    family, checkpoint = open_model(source, strict=strict)
    checkpoint.check_encoder()
    write = _writer(family, target)
    encoder, _ = family.load_encoder(checkpoint, on_host, None, "float32")
    decoder = family.decoder and family.decoder.load(checkpoint, on_host, precision="float32")[0]
    with atomic_path(target.absolute()) as partial:
        write(encoder, decoder, partial, kind)


def save(family: Family, encoder: Encoder, decoder: Decoder | None, target: Path) -> None:
    """As `convert`, from networks in memory."""
    _check_target(target, "f32")
    write = _writer(family, target)
    _check_loadable(family.encoder, encoder, target)
    if family.decoder and decoder:
        _check_loadable(family.decoder, decoder, target)
    with atomic_path(target.absolute()) as partial:
        write(encoder, decoder, partial, "f32")


def _is_gguf(target: Path) -> bool:
    return target.suffix.lower() == ".gguf"


def _check_target(target: Path, kind: FileType) -> None:
    if target.exists() and (target.is_file() or _is_gguf(target) or any(target.iterdir())):
        raise CodeclabError(f"{target}: exists already; remove it or choose another name")
    if target.suffix.lower() == ".safetensors":
        raise CodeclabError(
            f"{target}: weights in that format need a config beside them; name a folder"
        )
    if kind == "q8_0" and not _is_gguf(target):
        raise CodeclabError(f"{target}: only GGUF holds q8_0; end the name in .gguf")
    check_writable(target.parent)


def _writer(family: Family, target: Path) -> Writer:
    write = family.to_gguf if _is_gguf(target) else family.to_folder
    if write is None:
        raise CodeclabError(
            f"{target}: only Qwen has a GGUF form, not a {family.name} model; name a folder"
        )
    return write


def _check_loadable(component: Component[Network], network: Network, target: Path) -> None:
    """Loading builds the network from its config, and would lose any part swapped in since."""
    rebuilt = component.outline(network.cfg, precision="float32")
    ours, theirs = _parts(network), _parts(rebuilt)
    if not hasattr(rebuilt, "quantizer"):  # a decoder that borrows the encoder's
        ours = {part for part in ours if not part[0].startswith("quantizer")}
    if differing := sorted(ours ^ theirs):
        raise CodeclabError(
            f"{target}: the model's {differing[0][0]} is not what its config builds, so it could "
            "not be loaded again; make that change in a class of your own, and register it"
        )


def _parts(network: object) -> set[tuple[str, str]]:
    """The place of each module with its class, and of each variable with its shape."""
    parts = set()
    for path, node in nnx.iter_graph(network):
        place = ".".join(map(str, path))
        if isinstance(node, nnx.Variable):
            parts.add((place, str(node.shape)))
        elif isinstance(node, nnx.Module):
            parts.add((place, type(node).__qualname__))
    return parts
