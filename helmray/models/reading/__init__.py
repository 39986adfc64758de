"""Reads replies, whichever back end wrote them: `turns` sets the reasoning apart, and `answers` finds the answer."""
