"""A codec of two functions, in any framework, is a tokenizer like the others."""

import pickle
import re

import numpy as np
import pytest

import codeclab
from codeclab import CodeclabError, Tokenizer
from codeclab.cli import code_counts
from tests import support

SIZES = {"name": "levels", "sample_rate": 8000, "hop": 4, "num_codebooks": 2}


def encode(wave):
    """Each frame's mean, relative to the clip's peak, as a coarse and a fine digit."""
    means = np.pad(wave, (0, -len(wave) % 4)).reshape(-1, 4).mean(1) / np.abs(wave).max()
    return np.stack(np.divmod(np.round((means + 1) * 511.5).astype(int), 64), axis=1)


def decode(codes):
    """At twice the rate."""
    fine = codes[:, 1] if codes.shape[1] > 1 else 32
    return np.repeat((codes[:, 0] * 64 + fine) / 511.5 - 1, 8)


def made(encode=encode, decode=decode, **changes):
    sizes = SIZES | {"codebook_size": [16, 64], "output_rate": 16000} | changes
    return Tokenizer.from_functions(encode, decode, **sizes)


def test_it_gives_the_functions_own_results_alone_and_in_a_batch():
    tok = pickle.loads(pickle.dumps(made()))
    clips = [np.random.default_rng(n).normal(0, n / 1000, n).astype("f4") for n in (9, 200, 31)]
    for clip, codes in zip(clips, tok.encode_batch(clips, 8000), strict=True):
        np.testing.assert_array_equal(codes, encode(clip))
        np.testing.assert_array_equal(tok.encode(clip, 8000, num_codebooks=1), codes[:, :1])
        np.testing.assert_allclose(tok.decode(codes), decode(codes)[: 2 * len(clip)], atol=1e-7)
    assert (tok.bitrate(), tok.bitrate(1), tok.output_rate) == (20000, 8000, 16000)
    assert "levels, 8000 Hz" in repr(tok)


def test_it_writes_a_corpus_that_no_other_weights_can_resume(tmp_path):
    tok = made()
    codeclab.tokenize(support.SPEECH, tmp_path / "out", tok, progress=False)
    corpus = codeclab.open_corpus(tmp_path / "out")
    codes = corpus[1]["audio_codes"]
    np.testing.assert_array_equal(codes, tok.encode(support.SPEECH / "austen-2.wav"))
    assert corpus.provenance == tok.provenance
    assert corpus.provenance.codebook_sizes == (16, 64)
    retrained = made(lambda wave: encode(-wave))
    with pytest.raises(CodeclabError, match="weights"):
        codeclab.tokenize(support.SPEECH, tmp_path / "out", retrained, progress=False)
    with pytest.raises(CodeclabError, match="another model"):
        retrained.decode(codes)
    with pytest.raises(CodeclabError, match="has no latents"):
        codeclab.tokenize(support.SPEECH, tmp_path / "other", tok, latents=True)
    assert not (tmp_path / "other").exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"encode": lambda wave: encode(wave).T}, r"int64 \[2, 4000\].*about 4000 frames, 2"),
        ({"encode": lambda wave: encode(wave) / 1}, "float64"),
        ({"hop": 8}, "correct hop"),
        ({"codebook_size": 16}, "outside its codebook"),
        ({"codebook_size": [16]}, "one for each"),
        ({"output_rate": None}, "correct hop or output_rate"),
        ({"decode": None}, "has no decoder"),
        ({"decode": lambda codes: decode(codes) * np.nan}, "codes: levels decoded non-finite"),
        ({"sample_rate": 10**12}, "sample rate is .* from 1,000 to 768,000"),
        ({"sample_rate": 16}, "sample rate is 16"),
        ({"output_rate": 10**6}, "output rate is"),
        ({"num_codebooks": 10**10, "codebook_size": 2}, "from 1 to 256"),
        ({"hop": 10**9}, "hop is"),
        ({"encode": lambda wave: encode(np.random.default_rng().permutation(wave))}, "eval mode"),
    ],
)
def test_functions_that_do_not_fit_their_sizes(changes, cause):
    def round_trip():
        tok = made(**changes)
        tok.decode(tok.encode(np.ones(400), 8000))

    with pytest.raises(CodeclabError, match=cause):
        round_trip()


def test_each_codebook_has_its_own_range():
    with pytest.raises(CodeclabError, match="code 40 at frame 1, codebook 0, outside 0 to 15"):
        made().decode([[0, 40], [40, 0], [0, 0]])


def test_what_only_flax_models_have():
    with pytest.raises(CodeclabError, match="stream: levels is not a Flax model"):
        made().stream()


def test_the_digest_follows_the_weights_unless_it_was_given(tmp_path):
    weights, lengths = {"sign": 1}, []

    def changing(wave):
        lengths.append(len(wave))
        wave *= weights["sign"]  # in place, as some codecs normalise
        return encode(wave)

    clip = support.SPEECH / "austen-2.wav"
    tok, vouched = made(changing), made(changing, digest="v1")
    codeclab.tokenize(support.SPEECH, tmp_path / "out", tok, progress=False)
    before = tok.encode(clip)
    for use in (
        lambda: codeclab.tokenize(support.SPEECH, tmp_path / "out", tok, progress=False),
        lambda: tok.decode(before),
        lambda: tok.decode_batch([before]),
        lambda: np.concatenate([before, tok.encode(clip)]),
        lambda: np.concatenate([before, *tok.encode_iter([clip])]),
    ):
        weights["sign"] = 1
        assert tok.provenance == before.provenance
        weights["sign"] = -1
        with pytest.raises(CodeclabError, match="weights"):
            use()
    lengths.clear()
    assert vouched.encode(np.ones(400), 8000).provenance.weights == "v1"
    assert lengths == [400]


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (KeyError("gain"), "KeyError: 'gain'"),
        (MemoryError(), "out of memory on this clip of 7.1 s"),
    ],
)
def test_a_clip_that_encode_fails_on_is_named_and_fails_alone(tmp_path, error, cause):
    def short_only(wave):
        if len(wave) > 7 * 8000:
            raise error
        return encode(wave)

    tok, failures = made(short_only), []
    corpus = codeclab.tokenize(
        support.SPEECH, tmp_path / "out", tok, progress=False, on_failure=failures.append
    )
    [failure] = failures
    assert len(corpus) == 4
    assert "austen-1.wav" in failure["cause"]
    assert cause in failure["cause"]
    with pytest.raises(CodeclabError, match=rf"^audios\[1\]: levels .*{cause}"):
        tok.encode_batch([np.ones(400), np.ones(56_800), np.ones(800)], 8000)


def test_a_codec_that_breaks_for_good_ends_the_run(tmp_path):
    broken = []

    def fragile(wave):
        if broken or len(wave) > 7 * 8000:
            broken.append(True)
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return encode(wave)

    with pytest.raises(CodeclabError, match=r"cannot encode a test sound.*illegal memory access"):
        codeclab.tokenize(support.SPEECH, tmp_path / "out", made(fragile), progress=False)


def test_info_counts_huge_codebooks_as_it_counts_small_ones(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(code_counts, "_ROWS_AT_ONCE", 2)
    huge = made(lambda wave: encode(wave) << 24, None, codebook_size=2**30)
    found = []
    for name, tok in {"small": made(), "huge": huge}.items():
        codeclab.tokenize(support.SPEECH, tmp_path / name, tok, progress=False)
        found.append(re.findall(r"perplexity (.*)", cli("info", tmp_path / name).out))
    assert len(set(found[0])) == 2
    assert found[1] == found[0]


def test_a_batch_names_the_clip_that_decodes_to_nan():
    tok = made(decode=lambda codes: decode(codes) * (np.nan if len(codes) == 4 else 1))
    clips = [np.zeros((frames, 2), int) for frames in (3, 4)]
    with pytest.raises(CodeclabError, match=r"^codes\[1\]: levels decoded non-finite"):
        tok.decode_batch(clips)
    assert np.isnan(tok.decode_batch(clips, check_finite=False)[1]).all()


def test_decoded_audio_at_the_scale_of_16_bits_is_refused():
    tok = made(decode=lambda codes: 32768 * decode(codes))
    with pytest.raises(CodeclabError, match=r"peak of .*32768"):
        tok.decode(tok.encode(np.linspace(-0.5, 0.5, 40), 8000))
