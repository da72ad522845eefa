"""Reading and validating a sales export, and aggregating it into series of periods."""
