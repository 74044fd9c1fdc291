"""The instructions, a module for each family. Import them from those modules."""
