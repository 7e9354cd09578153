"""Containers, region measurements and estimator mixins."""
