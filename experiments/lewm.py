"""A text-to-latent predictor in the style of LeWM, and its SIGReg weight against collapse.

It is a design, not a port. docs/latent-predictor.md has the commands that make its data, the time
and the result.

    codeclab sweep experiments/lewm.py
    codeclab run experiments/lewm.py --quick --say "he was not an ill disposed young man"
"""

import dataclasses

import codeclab
from codeclab.cli import main as command
from codeclab.errors import CodeclabError
from codeclab.training import LoopConfig, PredictorConfig, PredictorSizes, Run

SMALL = PredictorSizes(width=64, hidden=256, text_layers=1, layers=2)
LOOP = LoopConfig(steps=1500, optimizer="muon", learning_rate=3e-3, betas=(0.9, 0.99))
SAMPLES = "samples"


@dataclasses.dataclass(frozen=True)
class Config(PredictorConfig):
    """Sizes that train in minutes on a CPU."""

    data: str = "data/latents/train"
    """A manifest of latents, its folder, or "samples" for the five bundled clips."""
    held_out: str | None = "data/latents/held-out"
    max_frames: int = 200
    model: PredictorSizes = SMALL
    loop: LoopConfig = LOOP
    sigreg_directions: int = 64
    codec: str = "nano"
    """The model that made the latents."""
    say: str | None = None
    """A text to speak into the run's speech.wav."""


QUICK = {
    "data": SAMPLES,
    "held_out": None,
    "max_frames": 400,
    "shapes": 1,
    "model": {"width": 16, "heads": 1, "hidden": 32, "layers": 1},
    "loop": {"steps": 10, "batch_size": 4, "optimizer": "adamw", "devices": "1", "log_every": 2},
}


def sweep() -> dict[str, list[float]]:
    return {"sigreg_weight": [0, 0.01, 0.09, 0.5]}


def run(config: Config, run: Run) -> dict[str, float]:
    from codeclab.training import generate, train_predictor

    if config.data == SAMPLES:
        config = dataclasses.replace(config, data=str(run.folder / "latents"))
        source = str(codeclab.sample_speech())
        if command(["tokenize", source, "-o", config.data, "--latents", "--model", config.codec]):
            raise CodeclabError(f"{config.codec}: did not make the latents; the cause is above")
    result = train_predictor(config, run)
    if config.say:
        out, most = run.folder / "speech.wav", config.max_frames
        generate(run.folder, config.say, config.codec, out=out, max_frames=most)
    return result
