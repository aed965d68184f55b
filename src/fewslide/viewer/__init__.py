"""The local page of `fewslide view`, and the Python calls behind it."""
