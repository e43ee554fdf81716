"""The home directory and the settings files in it."""
