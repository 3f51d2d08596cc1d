"""The context pipeline as a plug-in for agent frameworks."""
