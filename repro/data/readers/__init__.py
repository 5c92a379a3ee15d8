"""One reader a layout. Each has `read(folder, notices)`, which gives a Dataset, or None for another layout."""
