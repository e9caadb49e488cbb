"""Sources that are folders: of audio files, or of subfolders with their own manifests."""
