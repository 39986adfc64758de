"""HELM's own notations and files: run entries, `.conf` files and result folders."""
