"""The jobs of ../frameworks.py, a file for each, and what runs them."""
