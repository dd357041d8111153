"""What the service keeps: the catalogue in SQL, and models and ensembles as files."""
