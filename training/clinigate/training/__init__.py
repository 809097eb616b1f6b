"""Recipes, learners and ONNX export."""
