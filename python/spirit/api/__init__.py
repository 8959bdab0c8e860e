"""What each command does, as functions. The commands only parse, call these and print."""
