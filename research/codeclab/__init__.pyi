from . import data as data
from . import evaluation as evaluation
from . import layers as layers
from . import models as models
from . import testing as testing
from . import training as training
from . import vision as vision
from .corpus.api import tokenize
from .corpus.importing.api import import_codes
from .corpus.reading.corpus import open_corpus
from .corpus.reading.export import export
from .errors import CodeclabError, CodeclabWarning
from .formats.codes import Codes
from .segmenting.api import segment
from .storage.files import sample_speech
from .tokenizer import Tokenizer, load
from .tokenizer.pools import CallerError

__version__: str
__all__ = [
    "CallerError",
    "CodeclabError",
    "CodeclabWarning",
    "Codes",
    "Tokenizer",
    "export",
    "import_codes",
    "load",
    "open_corpus",
    "sample_speech",
    "segment",
    "tokenize",
]
