"""A panel: its values, the choice of its features, and its equation.

`choice.py` runs before any member is trained, and `equation.py` afterwards.
"""
