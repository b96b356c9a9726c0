"""Epilogue steps, and the one program that every back end and the reference run."""
