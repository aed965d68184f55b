"""The probe of `auto`'s segmenter: a ridge regression on frozen features, which self-trains in seconds."""
