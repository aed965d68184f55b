"""One reader for each family of files. All give uint8 pixels, addressed in a level's own pixels."""
