"""Image encodings, clouds, bags, videos, folders and previews."""
