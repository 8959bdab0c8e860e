"""The phase model that `spirit init` writes. docs/reference/phase-model.md explains it."""
