"""Pixel classification through superpixels."""
