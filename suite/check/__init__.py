"""`tilemark check`: measure every part of a cluster, and name those that depart from their peers. See docs/check.md."""
