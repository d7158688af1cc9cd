"""Hydra imports this package at the start of every program, so it imports nothing heavy."""
