"""From a YAML file to checked, typed ops."""
