"""Where the work is done: devices, processes, memory and the installed packages."""
