"""The generated problems and the tiny model that the offline recipes start from."""
