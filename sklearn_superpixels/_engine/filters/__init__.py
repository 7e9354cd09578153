"""Pixel values as planes, and filters on them."""
