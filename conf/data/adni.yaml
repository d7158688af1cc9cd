defaults:
  - file
  - _self_

name: adni
path: data/adni.csv
