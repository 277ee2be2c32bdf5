"""What a pod asks for: amounts, the request model, and one reader for each dialect."""
