"""`evaluation.Recogniser`. It lives in `recognition`, since segmenting uses it too."""

from codeclab.recognition.recogniser import Recogniser

__all__ = ["Recogniser"]
