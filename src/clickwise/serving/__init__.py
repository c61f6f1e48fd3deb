"""Live scoring and the ad auction."""
