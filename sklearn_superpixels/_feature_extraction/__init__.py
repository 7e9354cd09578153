"""Features of pixels, superpixels and images."""
