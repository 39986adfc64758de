"""Plans, infers and scores. This is the one package that imports Ray, and it does so only when there is work."""
