"""The columns that a corpus adds to its source's."""

CODES = "audio_codes"
RIGHT_CODES = "audio_codes_right"  # with channels kept separate, of which CODES is the left
FRAMES, SAMPLES, ROW = "num_frames", "num_samples", "source_row"
LEVELS = PEAK, LEVEL, CLIPPED = "audio_peak", "audio_level_db", "audio_clipped"
OFFSET = "piece_offset"  # seconds into the source row's audio, after cutting or trimming
GAIN = "gain_db"
LATENT_PATH = "latent_path"

CODE_COLUMNS = (CODES, RIGHT_CODES)
OWN_COLUMNS = (*CODE_COLUMNS, FRAMES, SAMPLES, ROW, *LEVELS, OFFSET, GAIN, LATENT_PATH)
