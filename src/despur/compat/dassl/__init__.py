"""The same stages, driven by Dassl. Only `trainers` and `engine` need Dassl itself."""
