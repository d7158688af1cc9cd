name: csv
# Further arguments of Lightning's CSVLogger.
csv: {}
