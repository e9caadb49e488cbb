"""The tokenizer recipe: from a config to a model folder with its scores."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from codeclab.data.crops import Augmentation, CropLoader, CropSource
from codeclab.data.loader import LoaderOptions
from codeclab.errors import CodeclabError
from codeclab.models.base import OwnsCodebooks
from codeclab.models.family import Family
from codeclab.models.networks import BaseEncoder
from codeclab.runs import cluster
from codeclab.runs.folder import Run
from codeclab.runtime.compile_cache import enable_compile_cache
from codeclab.sources.api import Speech
from codeclab.training.codec import codebooks
from codeclab.training.codec.config import TokenizerConfig
from codeclab.training.codec.discriminator import AdversarialLosses
from codeclab.training.codec.losses import (
    AudioLoss,
    mel_loss,
    spectrum_loss,
    waveform_loss,
)
from codeclab.training.codec.objective import TokenizerObjective
from codeclab.training.codec.quantizer_check import check_quantizer
from codeclab.training.codec.scoring import HeldOutScorer
from codeclab.training.codec.start import networks, take_over
from codeclab.training.codec.teacher import TaughtCrops, Teacher
from codeclab.training.loop.checkpoints import Checkpoints
from codeclab.training.loop.step import is_frozen
from codeclab.training.loop.trainer import explained_out_of_memory, global_mesh, train
from codeclab.training.loop.validation import export_into

_VECTORS_PER_ROW = 8  # that k-means gets
_LOGGED_ANYWAY = ("step", "loss", "gradient_norm", "commitment", "perplexity")


@explained_out_of_memory
def train_tokenizer(
    config: TokenizerConfig,
    run: Run,
    *,
    data: Speech | Sequence[Speech] | None = None,
    held_out: Speech | None = None,
    losses: Sequence[AudioLoss] = (),
) -> dict[str, float]:
    """Train, leave the model in the run's folder for `codeclab.load`, and give its scores.

    Args:
        config: The data, the model or what it starts from, and the recipe's settings.
        run: The folder of checkpoints and logs, which is resumed if it has any.
        data: In place of the config's: anything that `codeclab.tokenize` takes, such as a view of
            a corpus, a list of dicts or a `datasets.Dataset`. A list of sources gives each an
            equal share of the crops.
        held_out: In place of the config's: one source, to score the model on.
        losses: Terms of your own, beside those that the config weighs.

    Returns:
        The last `loss` and, with held-out speech, the final scores and the `best_step`. With
        `init`, also the starting model's scores as `NAME_before`, and the share of frames that
        keep their code in the first codebook (`first_agreement`) and in all (`mean_agreement`).

    Raises:
        CodeclabError: If a row cannot be read, a part of the quantizer cannot learn, or the data
            is not that of the run's checkpoint.
    """
    enable_compile_cache()
    mesh = global_mesh(config.loop)
    losses = _all_losses(config, losses)
    held_out = config.held_out or None if held_out is None else held_out
    scorer = None if held_out is None else HeldOutScorer(held_out, config, run)
    resumes = bool(Checkpoints(run.folder).steps)
    family, encoder, decoder = networks(config)
    cfg = encoder.cfg
    if (config.quantizer.codebooks or 0) > cfg.num_quantizers:
        raise CodeclabError(
            f"quantizer.codebooks: is {config.quantizer.codebooks}, and the model has "
            f"{cfg.num_quantizers}; give at most that"
        )
    fresh = config.init is None or config.reinitialise
    shared = not isinstance(decoder, OwnsCodebooks) or decoder.drop_codebooks(encoder.quantizer)
    if not (shared or fresh or resumes or config.replace_codebooks):
        raise CodeclabError(
            f"{config.init}: its decoder's codebooks differ from its encoder's, and training keeps "
            "one set; pass --replace_codebooks True to keep the encoder's"
        )
    start = config.quantizer.start if fresh else 0
    if start >= config.loop.steps:
        raise CodeclabError(
            f"quantizer.start: is {start}, so {config.loop.steps} steps would end before the "
            "codebooks are trained; lower it"
        )
    frames = max(1, round(config.crop_seconds * cfg.sampling_rate / cfg.hop))
    teacher = Teacher(config.teacher, config, cfg, frames, mesh) if config.teacher else None
    make_loader = functools.partial(TaughtCrops, teacher) if teacher else CropLoader
    loader = make_loader(
        [
            CropSource(speech, cfg.sampling_rate, config.skip_bad_rows)
            for speech in _each_source(config.data if data is None else data)
        ],
        frames * cfg.hop,
        Augmentation(config.speed, config.gain_db, config.colour),
        LoaderOptions(config.loop.batch_size, config.seed, mesh=mesh),
    )
    check_quantizer(encoder, config.loop.freeze, _logged_names(config, losses))
    teacher_width = teacher.cfg.hidden_size if teacher else None
    rngs = nnx.Rngs(config.seed)
    objective = TokenizerObjective(encoder, decoder, config, losses, start, rngs, teacher_width)
    fits = fresh and config.quantizer.kmeans and encoder.quantizer.ema_codebooks
    export = functools.partial(_export, family)
    last = train(
        run,
        objective,
        loader,
        config.loop,
        seed=config.seed,
        hooks={start: functools.partial(_fit_codebooks, loader, frames)} if fits else {},
        validate=functools.partial(scorer.validate, export) if scorer else None,
        export=export,
        start_from=None if resumes else take_over(config, objective),
        digests={
            "held_out": scorer.fingerprint if scorer else "",
            "held_out corpus": scorer.corpus_fingerprint if scorer else "",
        },
    )
    result = {"loss": last["loss"]}
    if cluster.is_first():
        export_into(run.folder, export, objective)
        result |= scorer.final_scores() if scorer else {}
    cluster.barrier("the model is written")
    return result


def _each_source(data: Any) -> Sequence[Speech]:
    """A list of dicts is one source, and any other list is several."""
    is_list = isinstance(data, list | tuple) and data and not isinstance(data[0], Mapping)
    return data if is_list else [data]


def _logged_names(config: TokenizerConfig, losses: Sequence[AudioLoss]) -> list[str]:
    names = [*_LOGGED_ANYWAY, *AdversarialLosses._fields, *(loss.name for loss in losses)]
    return [*names, "distillation"] if config.teacher else names


def _all_losses(config: TokenizerConfig, own: Sequence[AudioLoss]) -> list[AudioLoss]:
    losses = [
        AudioLoss("mel", mel_loss, config.mel_weight),
        AudioLoss("waveform", waveform_loss, config.waveform_weight),
    ]
    if config.spectrum_weight:
        losses.append(AudioLoss("spectrum", spectrum_loss, config.spectrum_weight))
    for loss in own:
        if loss.name in _logged_names(config, losses):
            raise CodeclabError(f"losses: {loss.name} is logged already; choose another name")
        losses.append(loss)
    return losses


@jax.jit
def _codebook_inputs(encoder: BaseEncoder, wave: jax.Array, lengths: jax.Array) -> jax.Array:
    """A batch of crops -> what each codebook is searched for, [B, F, K, D]."""
    latents = encoder(wave, lengths)["latents"]
    active = jnp.ones((len(wave), encoder.cfg.num_quantizers), bool)
    return encoder.quantizer.straight_through(latents, active, jnp.zeros(len(wave), bool)).inputs


def _fit_codebooks(loader: CropLoader, frames: int, objective: TokenizerObjective, _: int) -> None:
    """k-means, on fresh crops for each codebook: its own leave the next almost no residual."""
    cfg = objective.encoder.cfg
    batch_size = objective.cfg.loop.batch_size
    at_once = batch_size // objective.cfg.loop.accumulate
    wanted = _VECTORS_PER_ROW * cfg.codebook_size
    kmeans = jax.jit(codebooks.kmeans, static_argnums=2)
    uses = []
    for k, book in enumerate(objective.encoder.quantizer.ema_codebooks):
        found: list[np.ndarray] = []
        while sum(map(len, found)) < wanted:
            first = len(found) * at_once
            batch = loader.crops(0, range(first, first + at_once), 1 + k)
            live = np.arange(frames) * cfg.hop < batch["length"][:, None]
            inputs = _codebook_inputs(objective.encoder, batch["wave"], batch["length"])
            found.append(np.asarray(inputs)[live, k])
        vectors = np.concatenate(found)[:wanted]
        key = jax.random.fold_in(jax.random.key(objective.cfg.seed), 2 + k)
        fitted, shares = kmeans(vectors, np.ones(wanted, bool), cfg.codebook_size, key)
        book.set_value(np.asarray(fitted))
        uses.append(np.asarray(shares) * batch_size * frames)
    objective.use.set_value(np.stack(uses))


def _export(family: Family, objective: TokenizerObjective, folder: Path) -> None:
    """Leaves `objective` fit to train on."""
    encoder, decoder = nnx.clone((objective.encoder, objective.decoder))
    if isinstance(decoder, OwnsCodebooks):
        frozen = is_frozen("encoder.quantizer", objective.cfg.loop.freeze)
        decoder.restore_codebooks(encoder.quantizer, share_projections=not frozen)
    folder.rmdir()  # the writer makes it
    family.to_folder(encoder, decoder, folder, "f32")
