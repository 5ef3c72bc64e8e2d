"""Cuts a program into stages whose tasks a device can run at once."""
