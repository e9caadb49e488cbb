"""The recipe of the bundled `nano` tokenizer.

    experiments/debian_speech.sh data
    codeclab run experiments/nano.py -o runs/nano
    codeclab convert runs/nano nano --type f16

The model card, research/codeclab/assets/nano/README.md, has its time and scores. The sweep is of
the learning rate.
"""

import dataclasses

import codeclab
from codeclab.training import LoopConfig, Run, TokenizerConfig

LOOP = LoopConfig(steps=4000, optimizer="muon", learning_rate=3e-3, checkpoint_every=250)


@dataclasses.dataclass(frozen=True)
class Config(TokenizerConfig):
    """Train nano on Debian's speech. The English speaker is held out."""

    data: tuple[str, ...] = ("data/fr", "data/it", "data/ru", "data/ru-festvox")
    held_out: str | None = "data/en"
    loop: LoopConfig = LOOP


QUICK = {
    "data": [codeclab.sample_speech()],
    "held_out": codeclab.sample_speech() / "austen-2.flac",
    "model": {"hidden_size": 16, "encoder_mixers": 1, "decoder_mixers": 1, "attention_heads": 1},
    "model.codebook_size": 16,
    "model.codebook_dim": 4,
    "model.num_quantizers": 2,
    "crop_seconds": 0.2,
    "quantizer.start": 2,
    "loop": {"steps": 12, "batch_size": 8, "optimizer": "adamw", "log_every": 2},
}


def sweep() -> dict[str, list[float]]:
    return {"loop.learning_rate": [1e-3, 3e-3, 6e-3]}


def run(config: Config, run: Run) -> dict[str, float]:
    from codeclab.training import train_tokenizer

    return train_tokenizer(config, run)
