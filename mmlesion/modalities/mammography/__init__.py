"""Mammography: the CC and MLO views of a breast."""
