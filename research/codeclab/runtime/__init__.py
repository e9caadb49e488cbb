"""Runs a model's pure steps on devices: the mesh, fixed shapes, streams."""
