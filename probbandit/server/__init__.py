"""Experiments over HTTP. It needs the extra `serve`."""
