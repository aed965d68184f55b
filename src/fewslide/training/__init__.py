"""One training loop, with the steps, tiles and augmentation that it is handed."""
