"""Float products of integers that have a scale for each run of inputs."""
