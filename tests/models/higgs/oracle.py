"""transformers' Higgs as an oracle, and the script that stores its layouts and results.

    python -m tests.models.higgs.oracle

It needs the `torch` extra. The full layout has the published config, not the class's defaults.
"""

import functools

import numpy as np

from tests import support

_DAC = {
    "model_type": "dac",
    "downsampling_ratios": [8, 5, 4, 2, 3],
    "upsampling_ratios": [8, 5, 4, 2, 3],
}
_TINY_HUBERT = {
    "model_type": "hubert",
    "conv_dim": [8] * 7,
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 4,
}
LAYOUTS = {
    "higgs-tiny": {
        "acoustic_model_config": _DAC
        | {"encoder_hidden_size": 2, "hidden_size": 16, "decoder_hidden_size": 64},
        "semantic_model_config": _TINY_HUBERT,
        "target_bandwidths": [0.3, 0.6],
        "codebook_size": 64,
        "codebook_dim": 8,
    },
    "higgs-full": {"acoustic_model_config": _DAC, "target_bandwidths": [0.5, 1, 1.5, 2]},
}
SAMPLES = 1, 959, 960, 961, 9_000, 30_000  # around a frame's edge, and up to the first row's end
EVERY = 7  # of a long array, only each seventh number is stored


def clip(samples):
    return np.resize(support.speech()[24_000:], samples)


@functools.cache
def load(folder):
    """The model and its feature extractor."""
    import transformers

    model = transformers.AutoModel.from_pretrained(folder).eval().requires_grad_(False)
    return model, transformers.AutoFeatureExtractor.from_pretrained(folder)


def encode(folder, wave):
    """One clip alone -> its latents [F, C], codes [F, K], and how near each code was to a tie."""
    import torch

    model, extractor = load(folder)
    margins, latents = [], []

    def search(level, projected):
        distances = torch.cdist(projected[0].double(), level.codebook.embed.double()) ** 2
        best, second = distances.topk(2, largest=False).values.T
        margins.append(((second - best) / second).float().numpy())

    hooks = [
        level.project_in.register_forward_hook(lambda _, __, y, level=level: search(level, y))
        for level in model.quantizer.quantizers
    ]
    hooks.append(model.fc.register_forward_hook(lambda _, __, z: latents.append(z[0].numpy())))
    padded = extractor(wave, sampling_rate=24000, return_tensors="pt")["input_values"]
    codes = model.encode(padded).audio_codes[0].T.numpy().astype(np.int32)
    for hook in hooks:
        hook.remove()
    return latents[0], codes, np.stack(margins, axis=1)


def decode(folder, codes):
    import torch

    batch = torch.tensor(np.asarray(codes).T[None]).long()
    return load(folder)[0].decode(batch).audio_values.ravel().numpy()


def expected(layout):
    folder, found = support.stand_in(layout), {}
    for samples in SAMPLES:
        latents, codes, margins = encode(folder, clip(samples))
        found[f"latents {samples}"] = latents.ravel()[::EVERY]
        found[f"codes {samples}"] = codes
        found[f"margin {samples}"] = margins
        found[f"decoded {samples}"] = decode(folder, codes)[::EVERY]
    return found


def main():
    import torch
    import transformers

    for layout, sizes in LAYOUTS.items():
        folder = support.REFERENCE / layout
        config = transformers.HiggsAudioV2TokenizerConfig(**sizes)
        config.save_pretrained(folder)
        transformers.DacFeatureExtractor(sampling_rate=24000, hop_length=960).save_pretrained(
            folder
        )
        with torch.device("meta"):
            tensors = transformers.AutoModel.from_config(config).state_dict()
        lines = (f"{name}\t{'x'.join(map(str, x.shape))}\n" for name, x in tensors.items())
        (folder / "tensors.tsv").write_text("".join(lines))
        np.savez_compressed(folder / "expected.npz", **expected(layout))


if __name__ == "__main__":
    main()
