name: simulate1
seed: 0
shuffle: true
test_size: 0.3
