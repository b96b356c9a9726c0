"""What the GPU tests of integrations/llama_cpp use. prepare.py says how to run those tests."""
