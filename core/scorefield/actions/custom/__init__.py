"""An action that a user has written in torch: checking it, surveying it, and sampling it."""
