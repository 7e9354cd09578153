"""From an image to its segments: settings, clustering, and the two routes through the stages."""
