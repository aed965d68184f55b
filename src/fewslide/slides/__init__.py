"""Pixels at a given mpp; tissue; artefacts; tiles."""
