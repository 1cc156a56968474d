"""One recipe for each task. Each has a function `build`, which fills a job's folder."""
