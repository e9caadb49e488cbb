"""A text-to-latent predictor in the style of LeWM. It is a design, not a port."""
