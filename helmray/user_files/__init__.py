"""Reads the tables that users bring, and makes scenarios of them."""
