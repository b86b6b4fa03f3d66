"""Meta-Storms, UniFrac, Bray-Curtis and Jaccard distances for all pairs of microbiome samples."""
