"""Measurements beside the peers. Each module prints the tables of docs/speed.md."""
