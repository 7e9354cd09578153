"""Merging given segments: by the engine's cost or a learned one, to one count or a tree."""
