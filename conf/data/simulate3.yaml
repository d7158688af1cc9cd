name: simulate3
seed: 0
embedding: rotated
shuffle: true
test_size: 0.3
