"""Speech recognisers, which evaluation and segmenting share."""
