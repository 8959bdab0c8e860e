"""Results of any task, as they are stored, compared and shown."""
