"""The device verbs from which every algorithm is written."""
