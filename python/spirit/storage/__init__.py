"""Where things are stored: safe files, output folders, the cache and run folders."""
