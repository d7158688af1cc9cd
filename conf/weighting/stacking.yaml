name: stacking
