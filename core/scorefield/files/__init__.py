"""The model and ensemble formats, which `docs/files.md` specifies. Nothing here needs torch."""
