"""Shared Streamlit pieces; the only part of ragcore that imports Streamlit."""
