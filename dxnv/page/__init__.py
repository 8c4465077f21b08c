"""The labelling page: a web server in one process, and the jobs behind it in another."""
