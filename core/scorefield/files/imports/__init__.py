"""Other programs' files: their formats, the layout of their arrays, and what lies beside the configurations."""
