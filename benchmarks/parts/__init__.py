"""What the parts are worth, and whether their explanations are true."""
