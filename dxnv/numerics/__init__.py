"""The mathematics that several methods share, on blocks in memory."""
