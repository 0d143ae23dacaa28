"""What a backbone's features are worth: a linear probe, and the poster's three VOC tasks."""
