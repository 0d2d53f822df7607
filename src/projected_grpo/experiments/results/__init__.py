"""Gates, statistics and reports. Reads files and never imports torch."""
