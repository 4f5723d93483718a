"""The one timer and the one check procedure that every variant and baseline goes through."""
