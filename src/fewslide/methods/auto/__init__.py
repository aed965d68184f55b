"""Our own recipe, and its parts."""
