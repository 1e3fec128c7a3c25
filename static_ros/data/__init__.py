"""Frame sources: images, videos, bags and data sets."""
