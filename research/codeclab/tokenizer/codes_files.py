"""Audio files to codes files, and back."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from codeclab.display import bars
from codeclab.errors import CodeclabError
from codeclab.formats import audio
from codeclab.formats.audio import wave_file
from codeclab.formats.codes import Codes
from codeclab.models.higgs.names import HIGGS
from codeclab.models.qwen.family import QWEN
from codeclab.tokenizer import decoder_input, passes
from codeclab.tokenizer.codec import Codec
from codeclab.tokenizer.decoder_input import CodesLayout

# The digests that codes record, of the models that an alias names.
ALIASES = {
    "c6499db779acc161ed82ee913a00c039cf957fb69f333d217df9d1ff30d6200f": "nano",
    "17721674542a31d0a8b04dcc8a679939d3646eb4b0c56862fa991af7d05e2a84": "mimi",
}
# Models with one published checkpoint. Decoding refuses the codes of any other weights.
_BY_ARCHITECTURE = {QWEN.name: "qwen", HIGGS.name: "higgs"}


def encode_files(
    codec: Codec,
    pairs: Sequence[tuple[Path, Path]],
    num_codebooks: int | None,
    bar: bars.Bar,
    failed: Callable[[CodeclabError], None],
) -> Iterator[tuple[Path, Codes]]:
    """Each audio file's codes, once they are in its target. The others go on past a fault."""
    clips = (audio.read_file(source, codec.provenance.sample_rate) for source, _ in pairs)
    for index, codes in passes.encode_clips(
        codec,
        clips,
        len(pairs),
        num_codebooks,
        bar,
        lambda i: pairs[i][0],
        lambda _, error: failed(error),
    ):
        target = pairs[index][1]
        try:
            codes.save(target)
        except CodeclabError as error:
            failed(error)
        else:
            yield target, codes


def model_for(path: Path) -> str:
    """The alias of the model that decodes a codes file."""
    made_by = None if path.suffix.lower() == ".rvq" else Codes.load(path).provenance
    if made_by is None:
        raise CodeclabError(f"{path}: does not record what made it; give that model with --model")
    if made_by.architecture in _BY_ARCHITECTURE:
        return _BY_ARCHITECTURE[made_by.architecture]
    if made_by.weights in ALIASES:
        return ALIASES[made_by.weights]
    raise CodeclabError(
        f"{path}: was made by a {made_by.architecture} model whose weights have the digest "
        f"{made_by.weights[:12]}; give that model with --model"
    )


def files_of_doubtful_layout(codec: Codec, sources: Iterable[Path]) -> dict[Path, CodeclabError]:
    """The files that need their layout named, judged by the shapes of all, each with its error."""
    shapes = {}
    for source in sources:
        if source.suffix.lower() != ".rvq":  # which has one layout
            with contextlib.suppress(CodeclabError):  # decoding it will say what is wrong
                if (codes := Codes.load(source)).provenance is None:
                    shapes[source] = codes.shape
    doubtful = decoder_input.doubtful_shapes(shapes.values(), codec.num_codebooks)
    return {
        source: decoder_input.layout_needed(source, shape)
        for source, shape in shapes.items()
        if shape in doubtful
    }


def decode_file(
    codec: Codec,
    source: Path,
    target: Path,
    *,
    num_codebooks: int | None,
    rvq_codebooks: int | None,
    layout: CodesLayout,
) -> float:
    """Write a codes file's audio piece by piece, and give its seconds."""
    codes = Codes.load(source, num_codebooks=rvq_codebooks)
    if source.suffix.lower() == ".rvq":  # has one layout
        layout = "frames_first"
    clip = decoder_input.from_codes(codec, codes, str(source), layout, keep=num_codebooks)
    seconds = clip.samples / codec.output_rate
    with bars.audio_bar(True, seconds) as bar:
        decoded = passes.decode_pieces(codec, [clip], bar)
        pieces = (passes.finite(codec, wave, source) for _, wave in decoded)
        wave_file.write_audio(target, pieces, codec.output_rate, clip.samples)
    return seconds
