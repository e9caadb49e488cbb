"""Running one recipe of the manual."""

import csv
import re

import soundfile
import soxr

import codeclab
from tests import support
from tests.test_docs import run_page

PAGE = support.ROOT / "docs" / "finetuning.md"
with (codeclab.sample_speech() / "metadata.csv").open(encoding="utf-8") as file:
    TEXTS = {row["file_name"]: row["text"] for row in csv.DictReader(file)}


def recipes():
    """Each section of the page, by its title."""
    return dict(re.findall(r"^## (.*)\n((?s:.*?))(?=^## |\Z)", PAGE.read_text("utf-8"), re.M))


def run_recipe(title, cli):
    """Returns the variables of its Python blocks."""
    return run_page(recipes()[title], PAGE, cli)


def shorten_clips(rate):
    """Cut `speech/` to about a second each, at `rate`, so that few shapes are compiled."""
    for name, text in TEXTS.items():
        wave = soundfile.read(f"speech/{name}", frames=16_500 + 30 * len(text))[0]
        soundfile.write(f"speech/{name}", soxr.resample(wave, 16000, rate), rate)


def word_tokenizer(transformers, special, template="$A"):
    """In place of Llama's: an id for each of the clips' words, and `special` ids by name."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    words = sorted({"[", "]", "0", "1", ":", "jane", *" ".join(TEXTS.values()).split()})
    ids = {word: number for number, word in enumerate(words, 10)} | special
    core = Tokenizer(models.WordLevel(ids))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.add_special_tokens(list(special))
    core.post_processor = processors.TemplateProcessing(template, None, list(special.items()))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core)
