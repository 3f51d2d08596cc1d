"""The dashboard. Start it with `streamlit run app.py`."""

from ragcore.ui import shell

shell.run()
