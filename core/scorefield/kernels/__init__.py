"""The hot loops. Each is one `Kernel`, with torch as its reference and faster back ends behind it."""
