"""Train: the job, its child process, and its folder of runs."""
