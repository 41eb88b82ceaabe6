"""Readers and writers of wire and file formats. They open no socket and read no clock."""
