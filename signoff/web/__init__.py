"""The HTTP gateway, and the page in `static/`. `api.py` lists the routes."""
