"""Turns verified schedules into the instructions that a person would have written."""
