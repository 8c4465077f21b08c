"""Users' files: finding their format, reading them and writing tables."""
