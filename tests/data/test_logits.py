"""The logits processor within transformers' `generate`, on a model that has learned nothing."""

import numpy as np
import pytest

from codeclab import CodeclabError
from codeclab.data import Vocabulary
from tests.data.test_vocabulary import END, START, TEXT, TOK, VOCAB, codec

pytestmark = pytest.mark.slow

WIDTH = 48  # more than the vocabulary needs, as in a model that is padded to a round size
PROMPTS = [
    [1, 2, 3, 4, 5, 6, 7, START],
    [1, START, 11, 22, 33],
    [1, START, 11, 22, 33, 14],
    [START, 11, 22],
    [1, START, 11, 22, 33, END, 2, START],
]


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def model(torch):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
    config = transformers.LlamaConfig(
        vocab_size=WIDTH, num_hidden_layers=1, initializer_range=0.3, **sizes
    )
    return transformers.LlamaForCausalLM(config).eval()


def generate(torch, model, vocab, prompts, pad, **options):
    longest = max(map(len, prompts))
    ids = torch.tensor([[pad] * (longest - len(prompt)) + prompt for prompt in prompts])
    mask = torch.tensor([[0] * (longest - len(prompt)) + [1] * len(prompt) for prompt in prompts])
    options = {"logits_processor": [vocab.logits_processor()], "max_new_tokens": 30} | options
    torch.manual_seed(0)
    return model.generate(ids, attention_mask=mask, pad_token_id=pad, eos_token_id=END, **options)


@pytest.mark.parametrize("pad", [0, END])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_sample": True, "top_k": 5, "repetition_penalty": 1.3, "num_return_sequences": 4},
        {"num_beams": 3, "num_return_sequences": 3},
        {"num_beams": 3, "do_sample": True},
    ],
    ids=["greedy", "sampling", "beams", "sampled beams"],
)
def test_a_padded_batch_gives_only_whole_frames(torch, model, pad, options):
    for ids in generate(torch, model, VOCAB, PROMPTS, pad, **options):
        codes, dropped = VOCAB.recover(ids)
        assert len(codes)
        was_cut_short = ids[-1] not in (pad, END)
        assert dropped.faults == (dropped.partial if was_cut_short else 0)
        assert ids[8] != END or ids[7] >= 30  # no clip is empty


def test_the_same_model_makes_faults_when_it_is_not_held_to_the_layout(torch, model):
    rows = generate(torch, model, VOCAB, PROMPTS, 0, do_sample=True, logits_processor=[])
    assert sum(VOCAB.recover(ids)[1].slipped for ids in rows) > 10


def test_a_row_gives_the_same_ids_in_a_batch_as_alone(torch, model):
    batch = generate(torch, model, VOCAB, PROMPTS, 0)[:, 8:].tolist()
    for prompt, in_batch in zip(PROMPTS, batch, strict=True):
        alone = generate(torch, model, VOCAB, [prompt], 0)[0, len(prompt) :].tolist()
        assert in_batch[: len(alone)] == alone


def kept(torch, vocab, ids, width=WIDTH):
    """The ids that may follow, whose scores must be unchanged."""
    scores = torch.arange(width, dtype=torch.float32)[None]
    found = vocab.logits_processor()(torch.tensor([ids], dtype=torch.long), scores)
    assert scores.isfinite().all()
    return found[found.isfinite()].tolist()


@pytest.mark.parametrize("sizes", [(10, 10, 10), (2, 7), (6561,)])
@pytest.mark.parametrize("start", [None, START])
def test_it_keeps_the_ids_that_are_allowed(torch, sizes, start):
    vocab = Vocabulary(codec(*sizes), offset=10, start=start, end=END)
    width = vocab.size + 3
    speech = vocab.ids(torch.tensor([[0] * len(sizes), [size - 1 for size in sizes]])).tolist()
    for step in range(len(speech) + 1):
        wanted = np.flatnonzero(vocab.allowed(step, width)).tolist()
        assert kept(torch, vocab, vocab.prompt([TEXT]) + speech[:step], width) == wanted


def test_a_model_may_write_text_outside_speech_but_no_code(torch):
    for ids in ([TEXT], [START, 11, 22, 33, END], [45]):
        assert kept(torch, VOCAB, ids) == [*range(10), *range(40, WIDTH)]


def test_a_prompt_of_embeddings_is_followed_by_speech(torch, model):
    options = {"logits_processor": [VOCAB.logits_processor()], "eos_token_id": END}
    ids = model.generate(inputs_embeds=torch.ones(1, 4, 16), max_new_tokens=9, **options)
    assert len(VOCAB.codes(ids))


def test_a_model_with_too_few_ids_is_refused(torch, model):
    with pytest.raises(CodeclabError, match="has 48 ids, and this vocabulary needs 130"):
        generate(torch, model, Vocabulary(TOK, offset=100), [[TEXT]], 0)
