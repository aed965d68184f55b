"""Encoders, networks, devices and the saved model."""
