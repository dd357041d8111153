"""Long work: the Run interface, its one driver, the registry of kinds, and the plans of a study and a scan."""
