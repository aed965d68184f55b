"""Swarm of Models (Weng et al., Sci Rep 15, 45667, 2025)."""
