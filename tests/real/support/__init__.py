"""Shared parts of the real-agent tests."""
