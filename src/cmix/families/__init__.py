"""The families: one file each, in pure Python."""
