"""An experiment that fits a line, on the real loop. TOY_SIGNAL=step:number signals itself."""

import dataclasses
import os

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from codeclab import training


@dataclasses.dataclass(frozen=True)
class Config:
    loop: training.LoopConfig = dataclasses.field(
        default_factory=lambda: training.LoopConfig(
            steps=20, batch_size=8, learning_rate=0.3, log_every=3, checkpoint_every=5, devices="1"
        )
    )
    poisoned_step: int = -1
    seed: int = 0


class Points:
    def __init__(self, poisoned_step):
        self.step, self.poisoned_step = 0, poisoned_step

    def get_state(self):
        return {"step": self.step}

    def set_state(self, state):
        self.step = state["step"]

    def repeat(self):
        when, _, number = os.environ.get("TOY_SIGNAL", "").partition(":")
        while True:
            if str(self.step) == when:
                os.kill(os.getpid(), int(number))
            draw = np.random.default_rng(self.step)
            x = draw.normal(size=(8, 3)).astype(np.float32)
            y = x @ np.float32([1, -2, 0.5]) + (np.nan if self.step == self.poisoned_step else 1)
            self.step += 1
            yield {"x": x, "y": y, "counts": draw.random(8) < 0.7}


class Line(training.Objective):
    def __init__(self):
        self.slope, self.offset = nnx.Param(jnp.zeros(3)), nnx.Param(jnp.zeros(()))
        self.last_rows = nnx.Variable(jnp.zeros(8, jnp.int32))

    def loss(self, batch, key, step):
        noise = jax.vmap(lambda row: jax.random.normal(jax.random.fold_in(key, row)))(batch["row"])
        error = batch["x"] @ self.slope[...] + self.offset[...] - batch["y"] + 0.01 * noise
        count = batch["counts"].sum()
        total = (error**2 * batch["counts"]).sum() / jnp.maximum(count, 1)
        return training.Loss(total, {"offset": self.offset[...]}, count, batch["row"])

    def update(self, rows, key, step):
        self.last_rows.set_value(rows)
        return {}


def run(config, run):
    line = Line()

    def nudge(objective, step):
        objective.offset.set_value(objective.offset[...] + 0.125)

    points = Points(config.poisoned_step)
    last = training.train(run, line, points, config.loop, seed=config.seed, hooks={5: nudge})
    return last | {name: getattr(line, name)[...] for name in ("slope", "last_rows")}
