"""Word times that users already have: reading them, and finding their words in a transcript.

`read_word_times` reads a row's fields, to which a folder has added its JSON or subtitle files.
`match_spelling` finds each word's characters in a transcript.
"""

from codeclab.sources.words.entries import Word
from codeclab.sources.words.reading import WordTimes, read_word_times
from codeclab.sources.words.spelling import Match, join_words, match_spelling

__all__ = ["Match", "Word", "WordTimes", "join_words", "match_spelling", "read_word_times"]
