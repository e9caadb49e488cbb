"""What is evaluated: the clips, their labels, and the systems that process them."""
