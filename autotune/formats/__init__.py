"""Users' text and files: sizes, shape lists, trees, abundance tables and distance matrices."""
