"""Reading and writing files. Axis conventions are converted here and nowhere else."""
