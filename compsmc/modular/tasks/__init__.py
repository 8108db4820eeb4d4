"""Infers a task from demonstrations, and carries it out."""
