"""What is measured of each step besides its length. All of this is on the loop's path, so it must stay cheap."""
