"""The problems and figures of the two papers behind the library, built from its public API."""
