"""Inputs with images or sound, for a model that has towers around its layers of text."""
