"""`aotgemm init`: from a model's config.json to a spec."""
