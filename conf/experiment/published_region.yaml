# @package _global_
# Skips the search for the region that the paper found, as its tables do:
# 'experiment=[mnist,protocol,published_region]'.
averaging:
  neighborhood: ${experiment.region}
