"""A tokenizer from one kind of file to another."""

from pathlib import Path

from codeclab.errors import CodeclabError
from codeclab.files import PathLike, atomic_path, check_writable
from codeclab.models.qwen import export
from codeclab.models.registry import QWEN, family_of
from codeclab.weights.checkpoint import open_checkpoint
from codeclab.weights.table import on_host
from codeclab.weights.writing import FileType


def convert(source: PathLike, target: Path, kind: FileType) -> None:
    """A `target` that ends in .gguf is a GGUF file; any other is a safetensors folder."""
    as_gguf = target.suffix.lower() == ".gguf"
    if target.exists() and (target.is_file() or as_gguf or any(target.iterdir())):
        raise CodeclabError(f"{target}: exists already; remove it or choose another name")
    if target.suffix.lower() == ".safetensors":
        raise CodeclabError(f"{target}: those weights need a config beside them; name a folder")
    if kind == "q8_0" and not as_gguf:
        raise CodeclabError(f"{target}: only GGUF holds q8_0; end the name in .gguf")
    check_writable(target.parent)
    checkpoint = open_checkpoint(source)
    family = family_of(checkpoint)
    write = export.to_gguf if as_gguf and family is QWEN else family.to_folder
    if write is None or (as_gguf and family is not QWEN):
        raise CodeclabError(f"{source}: is a {family.name} model; only Qwen's has a GGUF form")
    encoder, _ = family.load_encoder(checkpoint, on_host, None, "float32")
    decoder, _ = family.decoder.load(checkpoint, on_host)
    with atomic_path(target.absolute()) as partial:
        write(encoder, decoder, partial, kind)
