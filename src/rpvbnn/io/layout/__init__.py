"""Inferring how a table is laid out: its header, orientation, ids and features."""
