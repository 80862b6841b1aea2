"""What the page and Prometheus are shown, worked out here so that they only have to draw it."""
