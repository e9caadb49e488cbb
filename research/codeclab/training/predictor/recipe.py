"""The predictor recipe: from a manifest of latents to a model that speaks a text."""

from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
from flax import nnx

from codeclab.corpus.format.layout import PLAN_FILE
from codeclab.corpus.format.plan import Plan
from codeclab.data import TTSDataset, build_dataloader, collate_fn
from codeclab.data.state import digest_samples
from codeclab.errors import CodeclabError
from codeclab.evaluation.inputs.clips import spread
from codeclab.models.lewm import files
from codeclab.models.lewm.network import Predictor
from codeclab.runs import cluster
from codeclab.runs.folder import Run
from codeclab.runtime.compile_cache import enable_compile_cache
from codeclab.storage.locations import Location
from codeclab.training.loop.objective import Batch
from codeclab.training.loop.trainer import explained_out_of_memory, global_mesh, train
from codeclab.training.predictor.config import PredictorConfig
from codeclab.training.predictor.next_embedding import NextEmbedding, scores

_MEASURED_CLIPS = 1000
_LEAST_STD = 1e-5


@explained_out_of_memory
def train_predictor(config: PredictorConfig, run: Run) -> dict[str, float]:
    """Train, leave the model in the run's folder for `generate`, and give its scores.

    Args:
        config: The data, the sizes and the loop's settings.
        run: The one that an experiment's `run` function gets.

    Returns:
        The last loss and, with `held_out`, the errors and the measures of collapse on that.

    Raises:
        CodeclabError: If the data is too little for a batch, or a clip has no text or bad latents.
    """
    enable_compile_cache()
    loop = config.loop
    held_out = _checked(TTSDataset(config.held_out, config.max_frames)) if config.held_out else None
    dataset = _checked(TTSDataset(config.data, config.max_frames))
    if len(dataset) < loop.batch_size:
        raise CodeclabError(
            f"{config.data}: has {len(dataset)} clips of at most {config.max_frames} frames, and a "
            f"batch takes {loop.batch_size}; lower batch_size or raise max_frames"
        )
    loader, _ = build_dataloader(
        config.data,
        loop.batch_size,
        max_latent_frames=config.max_frames,
        seed=config.seed,
        group_by_length=True,
        shapes=config.shapes,
        mesh=global_mesh(loop),
    )
    mean, std = _mean_and_std(dataset)
    if held_out and held_out[0]["latent"].shape[1] != len(mean):
        raise CodeclabError(f"{config.held_out}: its latents are of another width; use one codec")
    model = Predictor(config.model, len(mean), precision=loop.precision, rngs=nnx.Rngs(config.seed))
    model.mean.set_value(mean)
    model.spread.set_value(std)
    codec = _codec_record(config)

    def validate(objective: NextEmbedding, _: int) -> dict[str, float]:
        assert held_out
        found = scores(objective.model, _held_out_batches(held_out, loop.batch_size))
        # The error alone would favour an embedding that has collapsed.
        return {"relative_error": found["prediction"] / max(found["copying"], 1e-30)} | found

    last = train(
        run,
        NextEmbedding(model, config),
        loader,
        loop,
        seed=config.seed,
        validate=validate if held_out else None,
        export=lambda objective, folder: files.save(objective.model, codec, folder),
        digests={"held_out": digest_samples(*held_out._listing()) if held_out else ""},
    )
    result = {"loss": last["loss"]}
    if cluster.is_first():
        files.save(model, codec, run.folder)
        if held_out:
            result |= scores(model, _held_out_batches(held_out, loop.batch_size))
    cluster.barrier("the model is written")
    return result


def _checked(dataset: TTSDataset) -> TTSDataset:
    if not len(dataset):
        raise CodeclabError(f"{dataset}: has no clips that are short enough; raise max_frames")
    for entry in dataset.manifest:
        if not entry["text"] or entry["latent_frames"] < 1:
            raise CodeclabError(
                f"{entry['latent_path']}: has no text or no frames; correct its manifest entry"
            )
    return dataset


def _mean_and_std(dataset: TTSDataset) -> tuple[np.ndarray, np.ndarray]:
    """Of each channel, over clips from all through the data."""
    width = dataset[0]["latent"].shape[1]
    frames = 0
    total = np.zeros(width)
    squares = np.zeros(width)
    for index in spread(len(dataset), _MEASURED_CLIPS):
        latent = dataset[index]["latent"].astype(float)
        if latent.shape[1] != width or not np.isfinite(latent).all():
            raise CodeclabError(
                f"{dataset.manifest[index]['latent_path']}: is not finite, or not as wide as the "
                "first latent; make it again"
            )
        frames += len(latent)
        total += latent.sum(0)
        squares += np.square(latent).sum(0)
    mean = total / frames
    std = np.sqrt(np.maximum(squares / frames - mean**2, _LEAST_STD**2))
    return mean.astype(np.float32), std.astype(np.float32)


def _codec_record(config: PredictorConfig) -> files.CodecRecord:
    """What `codeclab tokenize --latents` has recorded beside the manifest, if it made it."""
    place = Path(config.data).expanduser()
    folder = Location.of(place if place.is_dir() else place.parent)
    if not (folder / PLAN_FILE).is_file():
        return {"provenance": None, "latents": config.latents}
    plan = Plan.load(folder)
    return {"provenance": plan.provenance.to_json(), "latents": plan.latents or config.latents}


def _held_out_batches(dataset: TTSDataset, batch_size: int) -> Iterator[Batch]:
    """Every clip, in one shape. Rows have similar lengths, so another's text is a fair swap."""
    order = sorted(range(len(dataset)), key=lambda i: dataset.manifest[i]["latent_frames"])
    frames = max(dataset[i]["latent_frames"] for i in order)
    text_length = max(len(entry["text"].encode()) for entry in dataset.manifest)
    for start in range(0, len(order), batch_size):
        items = [dataset[i] for i in order[start : start + batch_size]]
        yield jax.device_put(collate_fn(items, (frames, text_length)))
