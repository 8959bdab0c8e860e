"""The methods: what a stage minimises, and on which batches."""
