"""Defaults that the library and the commands share."""

STORAGE = "sqlite:///probbandit.db"
