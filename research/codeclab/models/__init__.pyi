from .base import Config, Decoder, Encoder
from .dac.config import DacConfig
from .higgs.config import HiggsConfig
from .mimi.config import MimiConfig
from .nano.config import NanoConfig
from .nano.variant import register_quantizer
from .networks import BaseDecoder, BaseEncoder, RandomDecoder
from .qwen.config import QwenConfig
from .reconstruction import reconstruct
from .registry import build, register
from .s3.config import S3Config
from .snac.config import SnacConfig

__all__ = [
    "BaseDecoder",
    "BaseEncoder",
    "Config",
    "DacConfig",
    "Decoder",
    "Encoder",
    "HiggsConfig",
    "MimiConfig",
    "NanoConfig",
    "QwenConfig",
    "RandomDecoder",
    "S3Config",
    "SnacConfig",
    "build",
    "reconstruct",
    "register",
    "register_quantizer",
]
