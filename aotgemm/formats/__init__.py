"""What is stored or passed between stages: launch descriptions, headers, manifests, tuning."""
