"""Actions in torch, which is all that samplers and models know of a theory. `base` has the contract."""
