"""Meta-Storms similarity for all pairs of microbiome samples."""
