"""Label maps and their regions: components, measurements, graphs, merges and borders."""
