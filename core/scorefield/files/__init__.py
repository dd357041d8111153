"""The model and ensemble formats, and the import of other people's arrays. Nothing here needs torch."""
