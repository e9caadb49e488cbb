"""Sources that hold the audio of many rows in each file: Parquet, Arrow and tar."""
